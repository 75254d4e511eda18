package drain_test

import (
	"context"
	"errors"
	"testing"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/client/interceptor"

	"github.com/spanlb/spanlb/orchestrator/internal/command/drain"
	"github.com/spanlb/spanlb/orchestrator/internal/testbed"
	"github.com/spanlb/spanlb/regions/v1alpha1"
)

func TestAFailedReadOfTheHistoriesIsNoAllClear(t *testing.T) {
	testbed.Run(t, func(b *testbed.Bed) {
		for cause, goesOn := range map[error]bool{
			apierrors.NewForbidden(schema.GroupResource{}, "", errors.New("an older role")): true,

			&meta.NoKindMatchError{}:                true,
			apierrors.NewServiceUnavailable("busy"): false,
		} {
			list := func(ctx context.Context, c client.WithWatch, l client.ObjectList, o ...client.ListOption) error {
				if _, ok := l.(*v1alpha1.ServiceHistoryList); ok {
					return cause
				}
				return c.List(ctx, l, o...)
			}
			c, err := drain.Load(b.Context(), interceptor.NewClient(b.Client, interceptor.Funcs{List: list}), b.Catalog)
			b.Must(err) // An undrain must still work.
			if (c.Unsure == nil) != goesOn {
				b.Errorf("after %q, Unsure is %v", cause, c.Unsure)
			}
		}
	})
}
