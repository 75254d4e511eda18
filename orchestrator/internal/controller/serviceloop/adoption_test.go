package serviceloop

import (
	"testing"

	"sigs.k8s.io/controller-runtime/pkg/client"
)

func TestAnAdoptionIsForgottenWithItsService(t *testing.T) {
	s := newStale(t)
	key := client.ObjectKeyFromObject(s.svc)
	s.adopted.Store(key, s.svc.UID)
	s.must(s.withoutService(t.Context(), key, nil))
	if _, kept := s.adopted.Load(key); kept {
		t.Error("the Service is gone, and its adoption is still remembered")
	}
}
