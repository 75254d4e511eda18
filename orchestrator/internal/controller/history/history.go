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
	"github.com/spanlb/spanlb/placement"
	"github.com/spanlb/spanlb/regions/v1alpha1"
)

const (
	// settleTime lets both loops write what they make of one change. A Pod that fails then shows as the cause, and
	// not the targets that go with it.
	settleTime = 100 * time.Millisecond
	// catchUpTime is how long a new leader takes to find what happened while there was none.
	catchUpTime = 15 * time.Second
	// probeWarmUp is how long a new leader goes by the recorded verdicts, where its probes have none yet.
	probeWarmUp = time.Minute
	// recheck is for what ends without notice: the starting time, the warm-up, and a verdict whose probe is turned off.
	recheck = 10 * time.Second
)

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

	mu sync.Mutex
	// recorded has the states from the stored histories, until each Service is looked at.
	recorded map[types.NamespacedName]timeline.State
	// deleted has the last versions of deleted RegionalBalancers, which say why they went.
	deleted map[types.NamespacedName][]*v1alpha1.RegionalBalancer
}

type service struct {
	state timeline.State
	// inherited is set if the Service is older than this leader.
	inherited bool
	// flaps is keyed by region, and by "" for the whole Service.
	flaps map[string]*flap
	// counted has the Service's part of the gauges.
	counted []series
}

// New makes a loop. Run starts it.
func New(o Options) *Loop {
	l := &Loop{
		Options: o, queue: workqueue.NewTypedDelayingQueue[types.NamespacedName](),
		services: map[types.NamespacedName]*service{}, recorded: map[types.NamespacedName]timeline.State{},
		deleted: map[types.NamespacedName][]*v1alpha1.RegionalBalancer{},
	}
	l.writer = newWriter(o, l.inherit)
	return l
}

// inherit notes a Service that is older than this leader, and its last recorded state.
func (l *Loop) inherit(key types.NamespacedName, state timeline.State) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.recorded[key] = state
	l.queue.Add(key)
}

// Close frees the queues of a loop, whether or not it has run.
func (l *Loop) Close() {
	l.queue.ShutDown()
	l.writer.queue.ShutDown()
}

// WorldChanged is part of cluster.Listener.
func (*Loop) WorldChanged(context.Context) {}

// ServiceChanged is part of cluster.Listener.
func (l *Loop) ServiceChanged(key types.NamespacedName) { l.queue.AddAfter(key, settleTime) }

// BalancerChanged is part of cluster.Listener.
func (l *Loop) BalancerChanged(before, after *v1alpha1.RegionalBalancer) {
	if after == nil {
		l.mu.Lock()
		l.deleted[cluster.ServiceOf(before)] = append(l.deleted[cluster.ServiceOf(before)], before)
		l.mu.Unlock()
		after = before
	}
	l.ServiceChanged(cluster.ServiceOf(after))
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
	for _, rb := range l.View.Balancers.OfAccount("") {
		l.inherit(cluster.ServiceOf(rb), timeline.State{})
	}
	// Without the histories, outages are still told, and each write still goes on from what is stored.
	l.writer.try(ctx, everything)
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
	svc, err := l.View.Service(ctx, key)
	endpoints, slicesErr := l.View.Slices(ctx, key)
	if err != nil || slicesErr != nil {
		l.queue.AddAfter(key, time.Second)
		return
	}
	l.mu.Lock()
	deleted := l.deleted[key]
	recorded, inherited := l.recorded[key]
	delete(l.deleted, key)
	delete(l.recorded, key)
	l.mu.Unlock()
	balancers, s := l.View.Balancers.OfService(key), l.services[key]
	if s == nil && !inherited && len(balancers) == 0 {
		return
	}
	if s == nil {
		s = &service{state: recorded, inherited: inherited}
		l.services[key] = s
	}
	if !served(svc, balancers) {
		svc = nil // What happens to its balancers now is no outage.
	}
	// The view drops a balancer before it tells the listeners, so the last look may have found it gone.
	deleted = slices.DeleteFunc(deleted, func(rb *v1alpha1.RegionalBalancer) bool {
		return !slices.ContainsFunc(s.state.Balancers, func(b timeline.Balancer) bool { return b.Name == rb.Name })
	})
	if len(deleted) > 0 {
		// A deleted balancer stands in for a successor that has taken its name.
		before := map[string]*v1alpha1.RegionalBalancer{}
		for _, rb := range slices.Concat(balancers, deleted) {
			before[rb.Name] = rb
		}
		l.observe(key, s, svc, endpoints, slices.Collect(maps.Values(before)))
	}
	l.observe(key, s, svc, endpoints, balancers)

	l.releaseFlaps(key, s, svc)
	s.count(s.series(key))
	for _, b := range s.state.Balancers {
		if b.Health == timeline.Starting || b.FailsProbes {
			l.queue.AddAfter(key, recheck)
		}
	}
	if s.state.Gone {
		delete(l.services, key)
	}
}

// served reports whether a Service is spanlb's to keep up. It still is after a hand-back that was refused.
func served(svc *corev1.Service, balancers []*v1alpha1.RegionalBalancer) bool {
	published := func(rb *v1alpha1.RegionalBalancer) bool { return rb.Status.Phase.InDNS() }
	return svc != nil && svc.DeletionTimestamp == nil && svc.Spec.Type == corev1.ServiceTypeLoadBalancer &&
		controllerutil.ContainsFinalizer(svc, v1alpha1.Finalizer) &&
		(settings.MigrationOf(svc).HandBack == "" || slices.ContainsFunc(balancers, published))
}

// observe tells and records what has changed since the last observation.
func (l *Loop) observe(
	key types.NamespacedName, s *service, svc *corev1.Service, endpoints cluster.Slices,
	balancers []*v1alpha1.RegionalBalancer,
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
		NoReadyPod:  cluster.Best(endpoints.Pods()) < placement.Terminating,
		NewLeader:   s.inherited && time.Since(l.began) < catchUpTime,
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
