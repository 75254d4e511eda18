package serviceloop

import (
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/tools/events"
	"sigs.k8s.io/controller-runtime/pkg/client"
	fakeclient "sigs.k8s.io/controller-runtime/pkg/client/fake"

	"github.com/spanlb/spanlb/orchestrator/internal/cluster"
	"github.com/spanlb/spanlb/orchestrator/internal/model/settings"
	"github.com/spanlb/spanlb/orchestrator/internal/testbed/fake"
	"github.com/spanlb/spanlb/regions/v1alpha1"
)

// A real cache cannot be made to lag, so these tests pass stale objects to the loop
// directly, while a fake API server has the current ones.
type stale struct {
	*Loop
	t   *testing.T
	svc *corev1.Service
	rb  *v1alpha1.RegionalBalancer
}

func newStale(t *testing.T) *stale {
	s := &stale{t: t, svc: fake.Service()}
	s.svc.UID, s.svc.Finalizers = "web", []string{v1alpha1.Finalizer}
	s.rb = &v1alpha1.RegionalBalancer{
		ObjectMeta: metav1.ObjectMeta{
			Namespace: "default", Name: "web.red.a", Finalizers: []string{v1alpha1.Finalizer},
			Labels: map[string]string{v1alpha1.ServiceLabel: "web"}, OwnerReferences: ownedBy(s.svc),
		},
		Spec: v1alpha1.RegionalBalancerSpec{Service: "web", Install: "here"},
	}
	scheme := runtime.NewScheme()
	s.must(corev1.AddToScheme(scheme))
	s.must(v1alpha1.AddToScheme(scheme))
	api := fakeclient.NewClientBuilder().WithScheme(scheme).WithObjects(s.svc, s.rb).WithStatusSubresource(s.rb).Build()
	s.Loop = &Loop{
		sentEvents: newSentEvents(), Options: Options{Events: events.NewFakeRecorder(10), View: &cluster.View{
			Client: api, Reader: api, Balancers: &cluster.Balancers{}, Install: "here",
			Catalog: settings.NewCatalog(settings.Defaults{DefaultImplementation: true}, nil),
		}},
	}
	return s
}

func (s *stale) must(err error) {
	s.t.Helper()
	if err != nil {
		s.t.Fatal(err)
	}
}

// deleteBalancer deletes the object as the garbage collector would.
func (s *stale) deleteBalancer() {
	s.must(s.View.Client.Delete(s.t.Context(), s.rb))
	s.must(s.View.Client.Get(s.t.Context(), cluster.KeyOf(s.rb), s.rb))
}

func (s *stale) markedForDeletion() bool {
	var rb v1alpha1.RegionalBalancer
	s.must(client.IgnoreNotFound(s.View.Reader.Get(s.t.Context(), cluster.KeyOf(s.rb), &rb)))
	return rb.Status.Phase == v1alpha1.Deleting
}

func TestTypeChangeInTheCacheAloneDeletesNothing(t *testing.T) {
	s := newStale(t)
	cached := s.svc.DeepCopy()
	cached.Spec.Type = corev1.ServiceTypeClusterIP
	if s.must(s.cleanUp(t.Context(), cached, []*v1alpha1.RegionalBalancer{s.rb})); s.markedForDeletion() {
		t.Fatal("the balancer is being deleted")
	}
	s.must(s.View.Client.Update(t.Context(), cached))
	if s.must(s.cleanUp(t.Context(), cached, []*v1alpha1.RegionalBalancer{s.rb})); !s.markedForDeletion() {
		t.Error("a real change of type deletes nothing either")
	}
}

func TestServiceMissingFromTheCacheAloneDeletesNothing(t *testing.T) {
	s := newStale(t)
	s.deleteBalancer()
	s.must(s.withoutService(t.Context(), cluster.ServiceOf(s.rb), []*v1alpha1.RegionalBalancer{s.rb}))
	if s.markedForDeletion() {
		t.Error("the balancer is being deleted")
	}
}

func TestObjectRestoredBeforeItsServiceDeletesNothing(t *testing.T) {
	for install, want := range map[string]bool{"here": true, "restored": false} {
		s := newStale(t)
		s.View.Install, s.svc.Finalizers = install, nil
		s.must(s.View.Client.Update(t.Context(), s.svc))
		s.must(s.View.Client.Delete(t.Context(), s.svc))
		s.deleteBalancer()
		s.must(s.withoutService(t.Context(), cluster.ServiceOf(s.rb), []*v1alpha1.RegionalBalancer{s.rb}))
		if s.markedForDeletion() != want {
			t.Errorf("in install %q, deleting is %t", install, !want)
		}
	}
}

func TestBalancerMissingFromTheCacheAloneHoldsTheService(t *testing.T) {
	s := newStale(t)
	s.must(s.View.Client.Delete(t.Context(), s.svc))
	s.must(s.cleanUp(t.Context(), s.svc, nil))
	if svc, err := s.liveService(t.Context(), cluster.ServiceOf(s.rb)); svc == nil {
		t.Errorf("the Service went before its balancer (%v)", err)
	}
}

func TestBalancerLeftInTheCacheAloneMarksNoReleasedService(t *testing.T) {
	s := newStale(t)
	s.svc.Finalizers, s.rb.Finalizers = nil, nil
	s.must(s.View.Client.Update(t.Context(), s.svc))
	s.must(s.View.Client.Update(t.Context(), s.rb))
	s.must(s.View.Client.Delete(t.Context(), s.rb))
	s.must(s.freeze(t.Context(), s.svc, []*v1alpha1.RegionalBalancer{s.rb}))
	svc, err := s.liveService(t.Context(), cluster.ServiceOf(s.rb))
	if s.must(err); len(svc.Status.Conditions) > 0 {
		t.Errorf("the Service has the conditions %v", svc.Status.Conditions)
	}
}
