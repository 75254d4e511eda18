package hetzner

import (
	"net/http"
	"net/netip"
	"slices"

	"k8s.io/apimachinery/pkg/util/validation"
)

const (
	roundRobin       = "round_robin"
	leastConnections = "least_connections"
)

// change edits a copy of a balancer as an action's body asks. It runs twice: to validate
// the request, and to apply it when the action ends.
type change func(p *Project, b *LoadBalancer, body []byte) error

func changes() map[string]change {
	return map[string]change{
		"add_service":              (*Project).addService,
		"update_service":           (*Project).updateService,
		"delete_service":           decoded((*Project).deleteService),
		"add_target":               decoded((*Project).addTarget),
		"remove_target":            decoded((*Project).removeTarget),
		"attach_to_network":        decoded((*Project).attach),
		"detach_from_network":      decoded((*Project).detach),
		"change_type":              decoded((*Project).changeType),
		"change_algorithm":         decoded((*Project).setAlgorithm),
		"change_protection":        decoded((*Project).changeProtection),
		"change_dns_ptr":           decoded((*Project).changeDNSPtr),
		"enable_public_interface":  (*Project).enablePublicInterface,
		"disable_public_interface": (*Project).disablePublicInterface,
	}
}

func decoded[T any](edit func(*Project, *LoadBalancer, T) error) change {
	return func(p *Project, b *LoadBalancer, body []byte) error {
		var in T
		if err := decode(body, &in); err != nil {
			return err
		}
		return edit(p, b, in)
	}
}

func actionHandler(command string, edit change) handler {
	return func(p *Project, r *request) (response, error) {
		b, err := p.idleBalancer(r)
		if err != nil {
			return response{}, err
		}
		if err := edit(p, new(b.clone()), r.body); err != nil {
			return response{}, err
		}
		a := p.startOn(b, command, r, func() error {
			next := b.clone()
			if err := edit(p, &next, r.body); err != nil {
				return err
			}
			b.LoadBalancer = next
			return p.sync(b)
		}, nil)
		return response{http.StatusCreated, envelope{"action": a}}, nil
	}
}

type changeTypeRequest struct {
	Type typeRef `json:"load_balancer_type"`
}

func (p *Project) changeType(b *LoadBalancer, in changeTypeRequest) error {
	return p.setType(b, in.Type)
}

func (p *Project) setType(b *LoadBalancer, ref typeRef) error {
	t, id := p.cloud.typeOf(string(ref))
	if id == 0 {
		return invalid("load_balancer_type", "unknown load balancer type")
	}
	b.Type = t.Name
	if p.checkTypeLimits(b) != nil {
		return fail("invalid_load_balancer_type", "the load balancer does not fit type %s", t.Name)
	}
	return nil
}

// checkTypeLimits checks a balancer against the limits of its type.
func (p *Project) checkTypeLimits(b *LoadBalancer) error {
	t, _ := p.cloud.typeOf(b.Type)
	certificates := map[int64]bool{}
	for _, s := range b.Services {
		for _, id := range s.HTTP.Certificates {
			certificates[id] = true
		}
	}
	switch {
	case len(b.Services) > t.Services:
		return overLimit("services_per_load_balancer", "maximum number of services reached")
	case len(p.members(b)) > t.Targets:
		return overLimit("targets_per_load_balancer", "maximum number of targets reached")
	case len(certificates) > t.Certificates:
		return overLimit("certificates_per_load_balancer", "maximum number of certificates reached")
	}
	return nil
}

func (*Project) setAlgorithm(b *LoadBalancer, in algorithmJSON) error {
	if in.Type != roundRobin && in.Type != leastConnections {
		return invalid("algorithm.type", "must be round_robin or least_connections")
	}
	b.Algorithm = in.Type
	return nil
}

type protectionRequest struct {
	Delete *bool `json:"delete"`
}

func (*Project) changeProtection(b *LoadBalancer, in protectionRequest) error {
	if in.Delete != nil {
		b.Protected = *in.Delete
	}
	return nil
}

type dnsPtrJSON struct {
	IP     string `json:"ip"`
	DNSPtr string `json:"dns_ptr"`
}

func (*Project) changeDNSPtr(b *LoadBalancer, in dnsPtrJSON) error {
	if in.DNSPtr != "" && len(validation.IsDNS1123Subdomain(in.DNSPtr)) > 0 {
		return invalid("dns_ptr", "must be a host name")
	}
	switch addr, _ := netip.ParseAddr(in.IP); addr {
	case b.IPv4.Addr:
		b.IPv4.DNSPtr = in.DNSPtr
	case b.IPv6.Addr:
		b.IPv6.DNSPtr = in.DNSPtr
	default:
		return invalid("ip", "is no public address of this load balancer")
	}
	return nil
}

func (*Project) enablePublicInterface(b *LoadBalancer, _ []byte) error {
	b.Internal = false
	return nil
}

func (*Project) disablePublicInterface(b *LoadBalancer, _ []byte) error {
	if b.Network == 0 {
		return errNotAttached
	}
	if slices.ContainsFunc(b.Targets, func(t Target) bool { return !t.private() }) {
		return fail("targets_without_use_private_ip", "the load balancer has targets that use public addresses")
	}
	b.Internal = true
	return nil
}
