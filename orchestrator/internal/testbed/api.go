package testbed

import (
	"context"
	"errors"
	"reflect"
	"strings"

	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/runtime/serializer"
	"k8s.io/apimachinery/pkg/util/uuid"
	"k8s.io/apimachinery/pkg/watch"
	clienttesting "k8s.io/client-go/testing"
	toolscache "k8s.io/client-go/tools/cache"
	"sigs.k8s.io/controller-runtime/pkg/cache"
	"sigs.k8s.io/controller-runtime/pkg/cache/informertest"
	"sigs.k8s.io/controller-runtime/pkg/client"
	fakeclient "sigs.k8s.io/controller-runtime/pkg/client/fake"
	"sigs.k8s.io/controller-runtime/pkg/client/interceptor"

	"github.com/spanlb/spanlb/orchestrator/internal/cluster"
	"github.com/spanlb/spanlb/regions/v1alpha1"
)

// The fake API server panics if a watcher falls this far behind.
func init() { watch.DefaultChanSize = 10_000 }

// newAPI returns controller-runtime's fake client, with the UIDs and
// generations that a real API server would add.
func (b *Bed) newAPI() client.WithWatch {
	scheme := runtime.NewScheme()
	builder := runtime.NewSchemeBuilder(corev1.AddToScheme, discoveryv1.AddToScheme, v1alpha1.AddToScheme)
	b.Must(builder.AddToScheme(scheme))
	decoder := serializer.NewCodecFactory(scheme).UniversalDecoder()
	b.tracker = clienttesting.NewObjectTracker(scheme, decoder)
	return fakeclient.NewClientBuilder().WithScheme(scheme).WithGlobalResourceVersionCounter().
		WithObjectTracker(b.tracker).WithIndex(&corev1.Pod{}, cluster.ByGate, cluster.GateKeys).
		WithStatusSubresource(&v1alpha1.RegionalBalancer{}, &v1alpha1.CloudAccount{}).
		WithIndex(&discoveryv1.EndpointSlice{}, "service", func(o client.Object) []string {
			return []string{o.GetLabels()[discoveryv1.LabelServiceName]}
		}).
		WithInterceptorFuncs(interceptor.Funcs{
			Create: func(
				ctx context.Context, c client.WithWatch, o client.Object, options ...client.CreateOption,
			) error {
				o.SetUID(uuid.NewUUID())
				o.SetGeneration(1)
				switch o.(type) {
				case *corev1.Pod, *v1alpha1.RegionalBalancer:
					o.SetCreationTimestamp(metav1.Now())
				}
				return c.Create(ctx, o, options...)
			},
			Patch: func(
				ctx context.Context, c client.WithWatch, o client.Object, patch client.Patch,
				options ...client.PatchOption,
			) error {
				var old v1alpha1.RegionalBalancer
				if rb, ok := o.(*v1alpha1.RegionalBalancer); ok &&
					c.Get(ctx, client.ObjectKeyFromObject(o), &old) == nil && !reflect.DeepEqual(old.Spec, rb.Spec) {
					rb.Generation++
				}
				return c.Patch(ctx, o, patch, options...)
			},
		}).Build()
}

// admitted returns the controller's client, whose writes are checked by the Policy.
func (b *Bed) admitted() client.WithWatch {
	try := func(ctx context.Context, verb string, o client.Object, write func() error) error {
		if policy := b.policy.Load(); policy != nil && *policy != nil {
			if err := (*policy)(verb, o); errors.Is(err, ErrHang) {
				<-ctx.Done()
				return ctx.Err()
			} else if err != nil {
				return err
			}
		}
		return write()
	}
	return interceptor.NewClient(b.Client, interceptor.Funcs{
		List: func(ctx context.Context, c client.WithWatch, l client.ObjectList, options ...client.ListOption) error {
			if _, ok := l.(*v1alpha1.ServiceHistoryList); ok && b.NoHistoryList.Load() {
				return errors.New("the listing fails")
			}
			return c.List(ctx, l, options...)
		},
		Create: func(ctx context.Context, c client.WithWatch, o client.Object, options ...client.CreateOption) error {
			return try(ctx, "create", o, func() error { return c.Create(ctx, o, options...) })
		},
		Patch: func(
			ctx context.Context, c client.WithWatch, o client.Object, patch client.Patch, options ...client.PatchOption,
		) error {
			return try(ctx, "patch", o, func() error { return c.Patch(ctx, o, patch, options...) })
		},
		Update: func(ctx context.Context, c client.WithWatch, o client.Object, options ...client.UpdateOption) error {
			if _, ok := o.(*v1alpha1.ServiceHistory); !ok {
				return c.Update(ctx, o, options...)
			}
			return try(ctx, "patch", o, func() error { return c.Update(ctx, o, options...) })
		},
		Delete: func(ctx context.Context, c client.WithWatch, o client.Object, options ...client.DeleteOption) error {
			return try(ctx, "delete", o, func() error { return c.Delete(ctx, o, options...) })
		},
		SubResourcePatch: func(
			ctx context.Context, c client.Client, name string, o client.Object, patch client.Patch,
			options ...client.SubResourcePatchOption,
		) error {
			return try(ctx, name, o, func() error { return c.SubResource(name).Patch(ctx, o, patch, options...) })
		},
	})
}

// replica is one controller process's client and informers.
type replica struct {
	client    client.Client
	informers *informertest.FakeInformers
}

func (r replica) GetClient() client.Client    { return r.client }
func (r replica) GetAPIReader() client.Reader { return r.client }
func (r replica) GetCache() cache.Cache       { return r.informers }

// plainWatch tells an informer to list before it watches.
type plainWatch struct{ *toolscache.ListWatch }

func (plainWatch) IsWatchListSemanticsUnSupported() bool { return true }

// newReplica runs informers until ctx ends.
func (b *Bed) newReplica(ctx context.Context) replica {
	scheme := b.Client.Scheme()
	informers := &informertest.FakeInformers{
		Scheme: scheme, InformersByGVK: map[schema.GroupVersionKind]toolscache.SharedIndexInformer{},
	}
	for _, list := range []client.ObjectList{
		&corev1.NodeList{}, &corev1.ServiceList{}, &corev1.SecretList{}, &discoveryv1.EndpointSliceList{},
		&v1alpha1.CloudAccountList{}, &v1alpha1.RegionalBalancerList{}, &v1alpha1.RegionDrainList{}, &corev1.PodList{},
		&v1alpha1.BalancerPolicyList{}, &corev1.NamespaceList{},
	} {
		kind, err := b.Client.GroupVersionKindFor(list)
		b.Must(err)
		kind.Kind = strings.TrimSuffix(kind.Kind, "List")
		example, err := scheme.New(kind)
		b.Must(err)
		informer := toolscache.NewSharedIndexInformer(plainWatch{&toolscache.ListWatch{
			ListFunc: func(metav1.ListOptions) (runtime.Object, error) {
				return list, b.Client.List(ctx, list)
			},
			WatchFunc: func(metav1.ListOptions) (watch.Interface, error) { return b.Client.Watch(ctx, list) },
		}}, example, 0, nil)
		informers.InformersByGVK[kind] = informer
		b.running.Go(func() { informer.RunWithContext(ctx) })
	}
	return replica{b.admitted(), informers}
}
