package ui

import (
	"cmp"
	"context"
	"errors"
	"reflect"
	"sync"
	"sync/atomic"
	"time"

	coordinationv1 "k8s.io/api/coordination/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/runtime"
	toolscache "k8s.io/client-go/tools/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/spanlb/spanlb/orchestrator/internal/cluster/lease"
	"github.com/spanlb/spanlb/orchestrator/internal/pause"
	"github.com/spanlb/spanlb/regions/v1alpha1"
)

const (
	// A watch stays silent when the network fails, so the API server is asked at each heartbeat whether it is there.
	heartbeat, heartbeatTimeout = 3 * time.Second, 5 * time.Second
	// deniedRetry is the longest wait before a kind that is forbidden or not installed is tried again.
	deniedRetry = 30 * time.Second
)

var errLoading = errors.New("it has not been read yet")

// mirror is a client.Reader that lists from watched copies, so that the commands' code can run on each change without
// a request. A kind that the caller may not list gives the API server's own error. Its objects must not be changed.
type mirror struct {
	// Reader serves the kinds that are not watched.
	client.Reader
	sources map[reflect.Type]*source
	// version grows with each change that a page should show at once.
	version atomic.Int64

	mu       sync.Mutex
	lease    coordinationv1.Lease
	leaseErr error
	// unreachable is the last heartbeat's error, and current the last time that all was well.
	unreachable error
	current     time.Time
}

// newMirror watches a namespace, or all for "", until ctx ends.
func newMirror(ctx context.Context, c client.WithWatch, namespace, controllerNamespace string) *mirror {
	m := &mirror{Reader: c, sources: map[reflect.Type]*source{}, leaseErr: errLoading}
	follow := func(list client.ObjectList, namespace string, changed func()) {
		s := &source{changed: changed, settled: m.touch, missing: errLoading}
		s.Store = toolscache.NewStore(toolscache.MetaNamespaceKeyFunc, toolscache.WithTransformer(trim))
		m.sources[reflect.TypeOf(list)] = s
		go s.run(ctx, c, list, namespace)
	}
	follow(&corev1.ServiceList{}, namespace, m.touch)
	follow(&v1alpha1.RegionalBalancerList{}, namespace, m.touch)
	follow(&v1alpha1.ServiceHistoryList{}, namespace, m.touch)
	follow(&v1alpha1.RegionDrainList{}, "", m.touch)
	follow(&v1alpha1.BalancerPolicyList{}, "", m.touch)
	// These change often in ways that no page shows, so they wait for the next refresh.
	follow(&corev1.NodeList{}, "", func() {})
	follow(&corev1.NamespaceList{}, "", func() {})
	follow(&v1alpha1.CloudAccountList{}, "", func() {})
	go func() {
		for live := true; live; live = pause.For(ctx, heartbeat) {
			m.beat(ctx, namespace, controllerNamespace)
		}
	}()
	return m
}

func (m *mirror) touch() { m.version.Add(1) }

func trim(object any) (any, error) {
	if o, ok := object.(client.Object); ok {
		o.SetManagedFields(nil)
	}
	if node, ok := object.(*corev1.Node); ok {
		node.Status.Images = nil
	}
	return object, nil
}

// beat reads the controller's lease or, for a caller who may not, one Service.
func (m *mirror) beat(ctx context.Context, namespace, controllerNamespace string) {
	ctx, cancel := context.WithTimeout(ctx, heartbeatTimeout)
	defer cancel()
	var held coordinationv1.Lease
	var err error
	// A caller who has read the lease before may try again. Anyone else would only fill the audit log.
	hidden := apierrors.IsForbidden(m.leaseErr) && m.lease.Name == ""
	if hidden {
		err = m.Reader.List(ctx, &corev1.ServiceList{}, client.InNamespace(namespace), client.Limit(1))
	} else {
		err = m.Reader.Get(ctx, client.ObjectKey{Namespace: controllerNamespace, Name: lease.Name}, &held)
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.unreachable = err; err == nil || denied(err) {
		if m.unreachable = nil; !hidden {
			m.leaseErr = err
		}
	}
	if held.Name != "" {
		m.lease = held
	}
	if m.trouble() == nil {
		m.current = time.Now()
	}
}

// denied reports whether the API server has answered that there is nothing for the caller to read.
func denied(err error) bool {
	return apierrors.IsForbidden(err) || apierrors.IsNotFound(err) || meta.IsNoMatchError(err)
}

// stale returns why the copies may be old, if they may, and when they were last known to be current.
func (m *mirror) stale() (time.Time, error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.current, m.trouble()
}

func (m *mirror) trouble() error {
	broken := func(list client.ObjectList) error {
		_, err := m.sources[reflect.TypeOf(list)].state()
		return err
	}
	return cmp.Or(m.unreachable, broken(&corev1.ServiceList{}), broken(&v1alpha1.RegionalBalancerList{}),
		broken(&v1alpha1.ServiceHistoryList{}), broken(&v1alpha1.RegionDrainList{}))
}

// Get is part of client.Reader.
func (m *mirror) Get(ctx context.Context, key client.ObjectKey, into client.Object, o ...client.GetOption) error {
	held, ok := into.(*coordinationv1.Lease)
	if !ok {
		return m.Reader.Get(ctx, key, into, o...)
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	*held = m.lease
	return m.leaseErr
}

// List is part of client.Reader. For a watched kind it heeds only the namespace, and gives one page.
func (m *mirror) List(ctx context.Context, into client.ObjectList, options ...client.ListOption) error {
	s := m.sources[reflect.TypeOf(into)]
	if s == nil {
		return m.Reader.List(ctx, into, options...)
	}
	if missing, _ := s.state(); missing != nil {
		return missing
	}
	namespace := new(client.ListOptions).ApplyOptions(options).Namespace
	var items []runtime.Object
	for _, item := range s.List() {
		if o := item.(client.Object); namespace == "" || o.GetNamespace() == namespace {
			items = append(items, o)
		}
	}
	return meta.SetList(into, items)
}
