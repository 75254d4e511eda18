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
	askEvery  = 500 * time.Millisecond
	askAtOnce = 16
)

// drains asks the zone's servers in the background, so that a slow one holds
// up no Service.
type drains struct {
	ctx   context.Context
	zone  Zone
	wake  func(types.NamespacedName)
	slots chan struct{}

	mu        sync.Mutex
	inquiries map[types.UID]*inquiry
}

// inquiry is about one withdrawal: what was seen after an earlier one does not count.
type inquiry struct {
	withdrawnAt  time.Time
	asking       bool
	askedAt      time.Time
	answer       lifecycle.Answer
	lastAnswered time.Time
}

func newDrains(ctx context.Context, zone Zone, wake func(types.NamespacedName)) *drains {
	return &drains{ctx: ctx, zone: zone, wake: wake, slots: make(chan struct{}, askAtOnce), inquiries: map[types.UID]*inquiry{}}
}

// ask returns what is known, and asks again if it is time.
func (d *drains) ask(rb *v1alpha1.RegionalBalancer, addresses []netip.Addr) inquiry {
	d.mu.Lock()
	defer d.mu.Unlock()
	q := d.inquiries[rb.UID]
	if q == nil || !q.withdrawnAt.Equal(rb.Status.WithdrawnAt.Time) {
		// What an earlier process saw is lost, so the servers may have answered until now.
		q = &inquiry{withdrawnAt: rb.Status.WithdrawnAt.Time, lastAnswered: time.Now()}
		d.inquiries[rb.UID] = q
	}
	if !q.asking && q.answer != lifecycle.Gone && time.Since(q.askedAt) >= askEvery/2 {
		q.asking = true
		go d.run(q, rb, addresses)
	}
	return *q
}

func (d *drains) run(q *inquiry, rb *v1alpha1.RegionalBalancer, addresses []netip.Addr) {
	d.slots <- struct{}{}
	found, err := d.zone.Answers(d.ctx, rb.Spec.DNS.Hostname, addresses)
	<-d.slots

	d.mu.Lock()
	defer d.mu.Unlock()
	was := q.answer
	q.asking, q.askedAt = false, time.Now()
	switch {
	case found:
		q.answer, q.lastAnswered = lifecycle.Pending, q.askedAt
	case err != nil:
		q.answer = lifecycle.Unreachable
	default:
		q.answer = lifecycle.Gone
	}
	if q.answer != was {
		if err != nil {
			log.FromContext(d.ctx).Info("the zone's servers cannot be asked", "hostname", rb.Spec.DNS.Hostname, "cause", err)
		}
		d.wake(cluster.ServiceOf(rb))
	}
}

func (d *drains) forget(rb *v1alpha1.RegionalBalancer) {
	d.mu.Lock()
	defer d.mu.Unlock()
	delete(d.inquiries, rb.UID)
}
