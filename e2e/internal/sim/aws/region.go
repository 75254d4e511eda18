package aws

import (
	"net/netip"
	"slices"
	"time"

	"golang.org/x/time/rate"

	"github.com/spanlb/spanlb/e2e/internal/sim"
	"github.com/spanlb/spanlb/e2e/internal/sim/lists"
)

// region is one account's part of one region. The cloud's lock guards it.
type region struct {
	State
	cloud         *Cloud
	account, name string
	buckets       map[Bucket]*rate.Limiter

	defaults *Network
	// nodes maps an instance id to the name of the server it was made for.
	nodes map[string]string

	// changed means that checkers and planes must be updated from the state.
	changed         bool
	checkers        map[*TargetGroup]*healthChecker
	classicCheckers map[*ClassicBalancer]*classicChecker
	planes          map[netip.Addr]*sim.Plane
}

func newRegion(s *Cloud, account, name string) *region {
	return &region{
		cloud: s, account: account, name: name, buckets: map[Bucket]*rate.Limiter{}, nodes: map[string]string{},
	}
}

func (r *region) arn(svc service, tail string) string {
	return "arn:aws:" + string(svc) + ":" + r.name + ":" + r.account + ":" + tail
}

// takeToken reports whether the bucket's rate allows one more request.
func (r *region) takeToken(b Bucket) bool {
	limit, limited := r.cloud.limits.Rates[b]
	if !limited {
		return true
	}
	if r.buckets[b] == nil {
		r.buckets[b] = r.cloud.world.NewTokenBucket(limit.Burst, limit.PerSecond)
	}
	return r.buckets[b].Allow()
}

// advance applies the delayed changes that are due, then updates health checks and traffic.
func (r *region) advance(now time.Time) {
	if r.cloud.base.Closed() {
		return
	}
	r.finishProvisioning(now)
	r.finishRegistering(now)
	r.finishDraining(now)
	r.removeGoneInterfaces(now)
	r.regroupInterfaces(now)
	classicHealthChanged := r.advanceClassic(now)
	if r.changed {
		r.updateCheckers(now)
	}
	if r.readHealth(now) || classicHealthChanged || r.changed {
		r.updatePlanes()
	}
	r.changed = false
}

func (r *region) finishProvisioning(now time.Time) {
	for _, lb := range r.LoadBalancers {
		if lb.State != stateProvisioning || now.Before(lb.Provisioned) || hanging(lb.hang) {
			continue
		}
		lb.State, r.changed = stateActive, true
		if lb.fails {
			lb.State = stateFailed
		}
	}
}

func hanging(hang <-chan struct{}) bool {
	select {
	case <-hang:
		return false
	default:
		return hang != nil
	}
}

func due(at, now time.Time) bool { return !at.IsZero() && !now.Before(at) }

func (r *region) finishDraining(now time.Time) {
	for _, g := range r.TargetGroups {
		before := len(g.Targets)
		g.Targets = slices.DeleteFunc(g.Targets, func(t *Target) bool { return due(t.Drained, now) })
		r.changed = r.changed || len(g.Targets) != before
	}
}

func (r *region) removeGoneInterfaces(now time.Time) {
	for _, eni := range lists.Filter(r.Interfaces, func(eni *Interface) bool { return due(eni.Gone, now) }) {
		if eip := byID(r.ElasticIPs, eni.Allocation); eip != nil {
			eip.Interface, eip.BusyUntil = "", eni.Gone.Add(r.cloud.world.Scaled(r.cloud.delays.AddressRelease))
		}
		r.release(eni.allocated...)
		r.Interfaces = lists.Without(r.Interfaces, eni)
	}
}

func (r *region) regroupInterfaces(now time.Time) {
	for _, eni := range lists.Filter(r.Interfaces, func(eni *Interface) bool { return due(eni.Regrouped, now) }) {
		if lb := byID(r.LoadBalancers, eni.LoadBalancer); lb != nil {
			eni.Groups = lb.Groups
		}
		eni.Regrouped, r.changed = time.Time{}, true
	}
}

func (r *region) release(addrs ...netip.Addr) {
	for _, addr := range addrs {
		r.cloud.world.Network().Release(addr)
	}
}

func (r *region) close() {
	for _, m := range r.checkers {
		m.plane.Close()
	}
	for _, m := range r.classicCheckers {
		m.plane.Close()
	}
	for _, p := range r.planes {
		p.Close()
	}
	for _, eni := range r.Interfaces {
		r.release(eni.allocated...)
	}
	for _, eip := range r.ElasticIPs {
		r.release(eip.IP)
	}
}
