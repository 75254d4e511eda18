package hetzner

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/spanlb/spanlb/e2e/internal/sim/lists"
)

// LoadBalancers returns copies of the project's balancers, oldest first.
func (p *Project) LoadBalancers() []LoadBalancer {
	defer p.cloud.base.Lock()()
	return lists.Map(p.balancers, (*balancer).clone)
}

// LoadBalancer returns a copy of one balancer.
func (p *Project) LoadBalancer(id int64) (LoadBalancer, bool) {
	defer p.cloud.base.Lock()()
	if b := p.balancers.get(id); b != nil {
		return b.clone(), true
	}
	return LoadBalancer{}, false
}

// AddLoadBalancer seeds a working balancer, as if another client had created it, and
// returns it with its id and addresses. It needs a name and a location. Services and
// targets are not validated; see [TCPService].
func (p *Project) AddLoadBalancer(seed LoadBalancer) (LoadBalancer, error) {
	defer p.cloud.base.Lock()()
	wanted := seed.clone()
	wanted.ID, wanted.Network = 0, 0
	wanted.Algorithm = cmp.Or(seed.Algorithm, roundRobin)
	at, err := createRequest{Location: seed.Location}.location()
	wanted.Location = at.Name
	err = cmp.Or(err, p.balancers.validateMeta(&wanted.Meta), p.setType(&wanted, typeRef(cmp.Or(seed.Type, "1"))))
	if err == nil && seed.Network != 0 {
		err = p.attach(&wanted, attachRequest{Network: seed.Network, IP: seed.PrivateIP})
	}
	if err != nil {
		return LoadBalancer{}, err
	}
	b, err := p.insert(wanted)
	if err != nil {
		return LoadBalancer{}, err
	}
	return b.clone(), p.sync(b)
}

// ChangeLoadBalancer edits a balancer at once, with no request, action or
// validation. Its id, location and public addresses cannot change. The edit
// must not call the cloud.
func (p *Project) ChangeLoadBalancer(id int64, edit func(*LoadBalancer)) error {
	defer p.cloud.base.Lock()()
	b := p.balancers.get(id)
	if b == nil {
		return fmt.Errorf("there is no load balancer %d", id)
	}
	next := b.clone()
	edit(&next)
	if next.ID != b.ID || next.Location != b.Location || next.IPv4.Addr != b.IPv4.Addr ||
		next.IPv6.Addr != b.IPv6.Addr {
		return fmt.Errorf("the id, location and public addresses of load balancer %d are fixed", id)
	}
	if next.Network != 0 && p.networks.get(next.Network) == nil {
		return fmt.Errorf("there is no network %d", next.Network)
	}
	b.LoadBalancer = next.clone()
	return p.sync(b)
}

// DeleteLoadBalancer deletes a balancer at once, even a protected one, and
// reports whether it existed.
func (p *Project) DeleteLoadBalancer(id int64) bool {
	defer p.cloud.base.Lock()()
	b := p.balancers.get(id)
	if b != nil {
		p.destroy(b)
	}
	return b != nil
}

// Idle reports whether no action is running on any of the project's balancers.
func (p *Project) Idle() bool {
	defer p.cloud.base.Lock()()
	return !slices.ContainsFunc(p.balancers, func(b *balancer) bool { return b.running > 0 })
}
