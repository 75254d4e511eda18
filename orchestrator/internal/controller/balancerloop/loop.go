// Package balancerloop reconciles one cloud balancer for each RegionalBalancer, or for
// those that share it. Every account has its own workers. A worker never waits for a cloud operation to finish: it
// requeues the item.
package balancerloop

import (
	"cmp"
	"context"
	"fmt"
	"reflect"
	"runtime/debug"
	"sync"
	"time"

	"github.com/go-logr/logr"
	"k8s.io/apimachinery/pkg/types"

	"github.com/spanlb/spanlb/orchestrator/internal/cluster"
	"github.com/spanlb/spanlb/orchestrator/internal/controller/queue"
	"github.com/spanlb/spanlb/orchestrator/internal/controller/sessions"
	"github.com/spanlb/spanlb/orchestrator/internal/controller/share"
	"github.com/spanlb/spanlb/orchestrator/internal/model/decide"
	"github.com/spanlb/spanlb/orchestrator/internal/model/settings"
	"github.com/spanlb/spanlb/regions"
	"github.com/spanlb/spanlb/regions/v1alpha1"
)

// item is the queue's key. It includes the UID, so that a recreated RegionalBalancer starts
// with fresh state. The members of a group are one item, which has only group and account.
type item struct {
	types.NamespacedName
	uid     types.UID
	group   settings.Group
	account string
}

// serviceRegion is the key under which only one item runs at a time. A recreated
// RegionalBalancer finds the same cloud balancer by its tags, even if it has another name.
type serviceRegion struct {
	service types.NamespacedName
	region  regions.Region
}

// busyRetryDelay is the requeue delay while another item of the same serviceRegion runs.
const busyRetryDelay = 50 * time.Millisecond

// Loop is the balancer loop.
type Loop struct {
	sessions.Options
	pool    *sessions.Pool
	ctx     context.Context
	started time.Time
	shares  share.Ledger

	mu     sync.Mutex
	queues map[string]*queue.Queue[item]
	states map[item]*itemState
	groups map[item]*groupState
	busy   map[serviceRegion]bool
}

// New makes a loop that works until ctx ends.
func New(ctx context.Context, pool *sessions.Pool) *Loop {
	l := &Loop{
		Options: pool.Options, pool: pool, ctx: ctx, started: time.Now(),
		queues: map[string]*queue.Queue[item]{}, states: map[item]*itemState{}, busy: map[serviceRegion]bool{},
		groups: map[item]*groupState{},
	}
	pool.OnUpdate, pool.OnResync = l.sessionUpdated, l.resync
	return l
}

// Wait returns once the context has ended and no cloud call is under way.
func (l *Loop) Wait() {
	<-l.ctx.Done()
	l.mu.Lock()
	var queues []*queue.Queue[item]
	for _, q := range l.queues {
		queues = append(queues, q)
	}
	l.mu.Unlock()
	for _, q := range queues {
		q.Wait()
	}
}

// WorldChanged is part of cluster.Listener.
func (l *Loop) WorldChanged(context.Context) {
	for _, rb := range l.inOrder(l.View.Balancers.OfAccount("")) {
		l.add(rb, queue.Normal)
	}
}

// ServiceChanged is part of cluster.Listener.
func (l *Loop) ServiceChanged(key types.NamespacedName) {
	for _, rb := range l.View.Balancers.OfService(key) {
		l.add(rb, priorityOf(rb))
	}
}

// BalancerChanged is part of cluster.Listener.
func (l *Loop) BalancerChanged(before, after *v1alpha1.RegionalBalancer) {
	switch {
	case after == nil:
		// run will find the object gone and drop its state.
		l.add(before, queue.Routine)
	case before == nil, before.Generation != after.Generation, before.Status.Phase != after.Status.Phase,
		len(before.Finalizers) != len(after.Finalizers),
		!reflect.DeepEqual(before.Status.Decided, after.Status.Decided):
		l.add(after, priorityOf(after))
	}
}

func (l *Loop) sessionUpdated(account, region string) {
	for i, rb := range l.inOrder(l.View.Balancers.OfAccount(account)) {
		switch {
		case region != "" && rb.Spec.Region != region:
		case l.isNew() && i < l.Workers:
			// These may have run before the session was usable, while the rest still wait at a higher priority.
			l.add(rb, priorityOf(rb))
		default:
			l.add(rb, queue.Routine)
		}
	}
}

func priorityOf(rb *v1alpha1.RegionalBalancer) queue.Priority {
	if rb.Status.PublishedAt != nil && rb.Status.Phase != v1alpha1.Deleting {
		return queue.Urgent
	}
	return queue.Normal
}

func (l *Loop) add(rb *v1alpha1.RegionalBalancer, priority queue.Priority) {
	l.mu.Lock()
	q := l.queues[rb.Spec.Account]
	if q == nil {
		q = queue.New(l.ctx, l.Workers, l.run)
		l.queues[rb.Spec.Account] = q
	}
	l.mu.Unlock()
	it := item{NamespacedName: cluster.KeyOf(rb), uid: rb.UID}
	if group, shared := settings.GroupOf(rb); shared {
		it = item{group: group, account: rb.Spec.Account}
	}
	q.Add(it, rb.Spec.Region, priority)
}

func (l *Loop) run(ctx context.Context, it item) (again time.Duration) {
	defer func() {
		// One driver's bug must not stop the other clouds, or the DNS server.
		if cause := recover(); cause != nil {
			l.Log.Error(fmt.Errorf("%v", cause), "panic", "namespace", it.Namespace, "balancer", it.Name,
				"group", it.group.Name, "stack", string(debug.Stack()))
			again = maxBackoff
		}
	}()
	if it.account != "" {
		return l.runGroup(ctx, it)
	}
	rb := l.View.Balancers.Get(it.NamespacedName)
	l.mu.Lock()
	state := l.states[it]
	if rb == nil || rb.UID != it.uid {
		delete(l.states, it)
		l.mu.Unlock()
		if state != nil {
			state.edit.ReleaseEstimate()
		}
		return 0
	}
	if state == nil {
		state = l.newItemState(rb)
		l.states[it] = state
	}
	at := serviceRegion{cluster.ServiceOf(rb), settings.RegionOf(rb)}
	taken := l.busy[at]
	l.busy[at] = true
	l.mu.Unlock()
	if taken {
		return busyRetryDelay
	}
	defer func() {
		l.mu.Lock()
		defer l.mu.Unlock()
		delete(l.busy, at)
	}()

	return l.begin(rb, state, l.View.World()).run(ctx)
}

func (l *Loop) begin(rb *v1alpha1.RegionalBalancer, state *itemState, world decide.World) *reconciliation {
	_, shared := settings.GroupOf(rb)
	return &reconciliation{
		Loop: l, itemState: state, rb: rb, shared: shared, accounts: world.Accounts, nodes: world.Map,
		observed: *cmp.Or(state.unsaved, &rb.Status.Observed).DeepCopy(),
	}
}

func (r *reconciliation) log() logr.Logger {
	return r.Log.WithValues("namespace", r.rb.Namespace, "service", r.rb.Spec.Service, "provider", r.rb.Spec.Provider,
		"region", r.rb.Spec.Region)
}
