package aws

import (
	"net/netip"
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
	nodes     map[string]string
	instances map[string]*Instance // by id

	// waiting means that a load balancer or an interface has a delayed change to come.
	waiting bool
	// changed means that checkers and planes must be updated from the state.
	changed         bool
	checkers        map[*TargetGroup]*healthChecker
	classicCheckers map[*ClassicBalancer]*classicChecker
	planes          map[netip.Addr]*sim.Plane
}

func newRegion(s *Cloud, account, name string) *region {
	return &region{
		cloud: s, account: account, name: name, buckets: map[Bucket]*rate.Limiter{}, nodes: map[string]string{},
		instances: map[string]*Instance{}, checkers: map[*TargetGroup]*healthChecker{},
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
	if r.changed || r.waiting {
		r.finishWaiting(now)
	}
	classicHealthChanged := r.advanceClassic(now)
	if r.cloud.world.CarriesTraffic() && (r.advanceGroups(now) || classicHealthChanged || r.changed) {
		r.updatePlanes()
	}
	r.changed = false
}

func (r *region) finishWaiting(now time.Time) {
	r.waiting = false
	for _, lb := range r.LoadBalancers {
		if lb.State == stateProvisioning {
			r.finishProvisioning(lb, now)
		}
	}
	for _, eni := range lists.Filter(r.Interfaces, (*Interface).waits) {
		switch {
		case due(eni.Gone, now):
			r.removeInterface(eni)
			continue
		case due(eni.Regrouped, now):
			r.regroup(eni)
		}
		r.changed = r.changed || eni.Gone.IsZero() && due(eni.Retired, now)
		r.waiting = r.waiting || eni.waits()
	}
}

func (eni *Interface) waits() bool {
	return !eni.Gone.IsZero() || !eni.Regrouped.IsZero() || !eni.Retired.IsZero()
}

func (r *region) finishProvisioning(lb *LoadBalancer, now time.Time) {
	switch {
	case now.Before(lb.Provisioned) || hanging(lb.hang):
		r.waiting = true
	case lb.fails:
		lb.State, r.changed = stateFailed, true
	default:
		lb.State, r.changed = stateActive, true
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

func (r *region) removeInterface(eni *Interface) {
	if eip := byID(r.ElasticIPs, eni.Allocation); eip != nil {
		eip.Interface, eip.BusyUntil = "", eni.Gone.Add(r.cloud.world.Scaled(r.cloud.delays.AddressRelease))
	}
	r.release(eni.allocated...)
	r.Interfaces = lists.Without(r.Interfaces, eni)
}

func (r *region) regroup(eni *Interface) {
	if lb := byID(r.LoadBalancers, eni.LoadBalancer); lb != nil {
		eni.Groups = lb.Groups
	}
	eni.Regrouped, r.changed = time.Time{}, true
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
