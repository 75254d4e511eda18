// Package history watches what happens to each Service's balancers. It tells of outages in events and metrics, and
// writes the ServiceHistories. It runs beside the other loops, which never wait for it.
package history

import (
	"context"
	"maps"
	"net/netip"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/go-logr/logr"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/tools/events"
	"k8s.io/client-go/util/workqueue"
	"sigs.k8s.io/controller-runtime/pkg/controller/controllerutil"

	"github.com/spanlb/spanlb/orchestrator/internal/cluster"
	"github.com/spanlb/spanlb/orchestrator/internal/model/settings"
	"github.com/spanlb/spanlb/orchestrator/internal/model/timeline"
	"github.com/spanlb/spanlb/regions/v1alpha1"
)

// probeWarmUp is how long a new leader goes by the recorded verdicts, where its probes have none yet.
const probeWarmUp = time.Minute

// Probes are the controller's own probes of the published addresses, as in dnsname.Publisher.
type Probes interface {
	Verdicts(hostname string) map[netip.Addr]bool
	OnVerdict(changed func(hostname string))
}

// Options configure a Loop.
type Options struct {
	View   *cluster.View
	Events events.EventRecorder
	Log    logr.Logger
	Probes Probes
}

// Loop follows the Services.
type Loop struct {
	Options
	queue  workqueue.TypedDelayingInterface[types.NamespacedName]
	writer *writer
	began  time.Time
	// services is used only by Run's goroutine.
	services map[types.NamespacedName]*service
	// deleted has the last versions of deleted RegionalBalancers, which say why they went.
	mu      sync.Mutex
	deleted map[types.NamespacedName][]*v1alpha1.RegionalBalancer
}

type service struct {
	state timeline.State
	// flaps is keyed by region, and by "" for the whole Service.
	flaps map[string]*flap
	// counted has the Service's part of the gauges.
	counted []series
}

// New makes a loop. Run starts it.
func New(o Options) *Loop {
	return &Loop{
		Options: o, queue: workqueue.NewTypedDelayingQueue[types.NamespacedName](), writer: newWriter(o),
		services: map[types.NamespacedName]*service{}, deleted: map[types.NamespacedName][]*v1alpha1.RegionalBalancer{},
	}
}

// Close frees the queues of a loop, whether or not it has run.
func (l *Loop) Close() {
	l.queue.ShutDown()
	l.writer.queue.ShutDown()
}

// WorldChanged is part of cluster.Listener.
func (*Loop) WorldChanged(context.Context) {}

// ServiceChanged is part of cluster.Listener.
func (l *Loop) ServiceChanged(key types.NamespacedName) { l.queue.Add(key) }

// BalancerChanged is part of cluster.Listener.
func (l *Loop) BalancerChanged(before, after *v1alpha1.RegionalBalancer) {
	if after == nil {
		l.mu.Lock()
		l.deleted[cluster.ServiceOf(before)] = append(l.deleted[cluster.ServiceOf(before)], before)
		l.mu.Unlock()
		after = before
	}
	l.queue.Add(cluster.ServiceOf(after))
}

// Run works until ctx ends. Call it once the view is synced.
func (l *Loop) Run(ctx context.Context) {
	context.AfterFunc(ctx, l.Close)
	l.began = time.Now()
	l.Probes.OnVerdict(func(hostname string) {
		if labels := strings.Split(hostname, "."); len(labels) > 2 {
			l.queue.Add(types.NamespacedName{Namespace: labels[1], Name: labels[0]})
		}
	})
	for key, state := range l.writer.load(ctx) {
		l.services[key] = &service{state: state}
		l.queue.Add(key)
	}
	for _, rb := range l.View.Balancers.OfAccount("") {
		l.queue.Add(cluster.ServiceOf(rb))
	}
	var writing sync.WaitGroup
	defer writing.Wait()
	writing.Go(func() { l.writer.run(ctx) })
	for ctx.Err() == nil {
		if key, ended := l.queue.Get(); !ended {
			l.look(ctx, key)
			l.queue.Done(key)
		}
	}
	for _, s := range l.services {
		s.count(nil)
	}
}

func (l *Loop) look(ctx context.Context, key types.NamespacedName) {
	balancers := l.View.Balancers.OfService(key)
	l.mu.Lock()
	deleted := slices.DeleteFunc(l.deleted[key], func(old *v1alpha1.RegionalBalancer) bool {
		return slices.ContainsFunc(balancers, func(rb *v1alpha1.RegionalBalancer) bool { return rb.Name == old.Name })
	})
	delete(l.deleted, key)
	l.mu.Unlock()
	s := l.services[key]
	if s == nil && len(balancers)+len(deleted) == 0 {
		return
	}
	if s == nil {
		s = &service{}
		l.services[key] = s
	}
	svc, err := l.View.Service(ctx, key)
	if err != nil {
		l.queue.AddAfter(key, time.Second)
		return
	}
	if svc != nil && (svc.DeletionTimestamp != nil || svc.Spec.Type != corev1.ServiceTypeLoadBalancer ||
		!controllerutil.ContainsFinalizer(svc, v1alpha1.Finalizer) || settings.MigrationOf(svc).HandBack != "") {
		svc = nil // What happens to its balancers now is no outage.
	}
	if len(deleted) > 0 {
		l.observe(key, s, svc, append(deleted, balancers...))
	}
	l.observe(key, s, svc, balancers)

	l.releaseFlaps(key, s, svc)
	s.count(s.series(key))
	for _, b := range s.state.Balancers {
		if b.Health == timeline.Starting || b.Health == timeline.Probes && time.Since(l.began) < probeWarmUp {
			l.queue.AddAfter(key, 10*time.Second) // Time alone ends both.
		}
	}
	if s.state.Gone {
		delete(l.services, key)
	}
}

// observe tells and records what has changed since the last observation.
func (l *Loop) observe(
	key types.NamespacedName, s *service, svc *corev1.Service, balancers []*v1alpha1.RegionalBalancer,
) {
	verdicts := map[netip.Addr]bool{}
	if time.Since(l.began) < probeWarmUp {
		verdicts = timeline.Verdicts(s.state)
	}
	if len(balancers) > 0 {
		maps.Copy(verdicts, l.Probes.Verdicts(balancers[0].Spec.DNS.Hostname))
	}
	o := timeline.Observe(s.state, timeline.Input{
		Service: svc, Balancers: balancers, Verdicts: verdicts, Failure: l.View.Failure,
		WhyUnwanted: func(rb *v1alpha1.RegionalBalancer) string { return l.whyUnwanted(svc, rb) },
	}, time.Now())
	same := o.State
	if same.Time = s.state.Time; equality.Semantic.DeepEqual(same, s.state) {
		return
	}
	changes := timeline.Changes(s.state, o)
	s.state = o.State
	l.writer.add(key, o, changes)
	for _, c := range changes {
		l.tell(s, svc, c)
	}
}

func (l *Loop) whyUnwanted(svc *corev1.Service, rb *v1alpha1.RegionalBalancer) string {
	world, region := l.View.World(), settings.RegionOf(rb)
	switch {
	case !slices.Contains(world.Map.Regions(), region):
		return "the region has no node"
	case svc != nil && !world.Catalog.Read(svc).InRegion(region):
		return "the Service no longer allows the region"
	case svc != nil && svc.Spec.ExternalTrafficPolicy == corev1.ServiceExternalTrafficPolicyLocal:
		return "the region has no Pod of the Service on an eligible node"
	}
	return "the region has no eligible node"
}
