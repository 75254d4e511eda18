package serviceloop

import (
	"context"
	"net/netip"
	"sync"
	"time"

	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/log"

	"github.com/spanlb/spanlb/orchestrator/internal/cluster"
	"github.com/spanlb/spanlb/orchestrator/internal/model/lifecycle"
	"github.com/spanlb/spanlb/regions/v1alpha1"
)

const (
	dnsCheckInterval       = 500 * time.Millisecond
	maxConcurrentDNSChecks = 16
)

// dnsChecker queries the zone's servers in the background, so that a slow server blocks no Service.
type dnsChecker struct {
	ctx   context.Context
	zone  Zone
	wake  func(types.NamespacedName)
	slots chan struct{}

	mu     sync.Mutex
	checks map[types.UID]*dnsCheck
}

// dnsCheck tracks one withdrawal from DNS. Answers seen after an earlier withdrawal do not count.
type dnsCheck struct {
	withdrawnAt  time.Time
	running      bool
	checkedAt    time.Time
	answer       lifecycle.Answer
	lastAnswered time.Time
}

func newDNSChecker(ctx context.Context, zone Zone, wake func(types.NamespacedName)) *dnsChecker {
	return &dnsChecker{
		ctx: ctx, zone: zone, wake: wake, slots: make(chan struct{}, maxConcurrentDNSChecks),
		checks: map[types.UID]*dnsCheck{},
	}
}

// check returns the last result, and starts a new query if one is due.
func (d *dnsChecker) check(rb *v1alpha1.RegionalBalancer, addresses []netip.Addr) dnsCheck {
	d.mu.Lock()
	defer d.mu.Unlock()
	q := d.checks[rb.UID]
	if q == nil || !q.withdrawnAt.Equal(rb.Status.WithdrawnAt.Time) {
		// An earlier process's results are lost, so assume that the servers answered with
		// the addresses until now.
		q = &dnsCheck{withdrawnAt: rb.Status.WithdrawnAt.Time, lastAnswered: time.Now()}
		d.checks[rb.UID] = q
	}
	if !q.running && q.answer != lifecycle.Gone && time.Since(q.checkedAt) >= dnsCheckInterval/2 {
		q.running = true
		go d.run(q, rb, addresses)
	}
	return *q
}

func (d *dnsChecker) run(q *dnsCheck, rb *v1alpha1.RegionalBalancer, addresses []netip.Addr) {
	d.slots <- struct{}{}
	found, err := d.zone.Answers(d.ctx, rb.Spec.DNS.Hostname, addresses)
	<-d.slots

	d.mu.Lock()
	defer d.mu.Unlock()
	was := q.answer
	q.running, q.checkedAt = false, time.Now()
	switch {
	case found:
		q.answer, q.lastAnswered = lifecycle.Pending, q.checkedAt
	case err != nil:
		q.answer = lifecycle.Unreachable
	default:
		q.answer = lifecycle.Gone
	}
	if q.answer != was {
		if err != nil {
			log.FromContext(d.ctx).Info("the zone's servers cannot be asked",
				"hostname", rb.Spec.DNS.Hostname, "cause", err)
		}
		d.wake(cluster.ServiceOf(rb))
	}
}

func (d *dnsChecker) forget(rb *v1alpha1.RegionalBalancer) {
	d.mu.Lock()
	defer d.mu.Unlock()
	delete(d.checks, rb.UID)
}
