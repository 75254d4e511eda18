package azure

import (
	"cmp"
	"context"
	"encoding/json"
	"net/http"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"

	"github.com/spanlb/spanlb/providers"
)

// describe takes the public addresses from those that have been read or listed.
func (d *driver) describe(b *loadBalancer) providers.Balancer {
	seen, publicIPv4, complete := b.Resource().Describe(), false, !b.Properties.State.busy()
	for _, f := range b.Properties.Frontends {
		address := f.Properties.PrivateIP
		if ip, ok := d.addresses.Get(f.Properties.PublicIP.ID.key()); ok {
			address, seen.Hostname = ip.Value.Properties.IP, cmp.Or(seen.Hostname, ip.Value.Properties.DNS.Name)
			publicIPv4 = publicIPv4 || address.Is4()
		}
		// Nodes never see this address, but a node cannot reach its own internal balancer. In mode VIP, kube-proxy
		// takes such traffic straight to the Pods.
		seen.Addresses = append(seen.Addresses, providers.Address{IP: address, Mode: corev1.LoadBalancerIPModeVIP})
		complete = complete && address.IsValid()
	}
	if !complete {
		seen.Addresses = nil
	}
	seen.MonthlyPrice = monthlyPrice(len(b.Properties.Rules), publicIPv4)
	return seen
}

func (f frontend) internal() bool { return f.Properties.Subnet.ID != "" }

// exposedAsAsked is false for a preserved balancer that a Service of the other exposure takes back.
func (op *operation) exposedAsAsked() bool {
	return !slices.ContainsFunc(op.lb.Properties.Frontends, func(f frontend) bool {
		return f.internal() != op.Spec.Internal
	})
}

// mayOpen reports whether a new port or target would get only the clients that the Service allows. On a shared
// balancer the roster must also have the Service, or it would not find its ports again after a restore.
func (op *operation) mayOpen(s *service) bool {
	tag := s.Owner.RosterTag()
	return s.secured && op.exposedAsAsked() && (op.Spec.Roster[tag] == "" || op.lb.Tags[tag] != "")
}

func (op *operation) updateBalancer(ctx context.Context) error {
	frontends, err := op.wantedFrontends(ctx, op.lb)
	if op.TryDefer(err) != nil {
		return err
	}
	op.Memory.portsRefused = op.Memory.portsRefused &&
		slices.ContainsFunc(op.services, func(s *service) bool { return s.hasOldPorts(op.lb) })
	update := func(opening []*service) error {
		want := op.wantedBalancer(op.lb, frontends, opening)
		if len(want.Properties.Frontends) == 0 || sameSettings(want, op.lb) && !op.lb.Properties.State.failed() {
			return nil
		}
		err := op.putBalancer(ctx, want, "update")
		if err == nil && op.Memory.portsRefused {
			return op.working("update balancer " + op.lb.Name) // The next call adds the new ports.
		}
		return err
	}
	opening := where(op.services, func(s *service) bool { return op.mayOpen(s) && !op.Memory.portsRefused })
	err = update(opening)
	// One write has all ports, and Azure refuses it whole if a node's port is taken. So each Service tries by itself.
	suspects := where(opening, func(s *service) bool {
		return s.hasNewPorts(op.lb) && len(s.pool(op.lb, ipv4).addresses())+len(s.pool(op.lb, ipv6).addresses()) > 0
	})
	if !op.mayBeOneServices(err) || len(suspects) == 0 {
		return err
	}
	rest := where(opening, func(s *service) bool { return !slices.Contains(suspects, s) })
	for _, s := range suspects {
		if len(suspects) > 1 {
			err = update(append([]*service{s}, rest...))
		}
		if err := op.blame(s, err); err != nil {
			return err
		}
	}
	return update(rest)
}

func (op *operation) putBalancer(ctx context.Context, b *loadBalancer, verb string) error {
	body := *b
	body.ID, body.Name, body.ETag = "", "", ""
	return op.writeBalancer(ctx,
		request{method: http.MethodPut, id: b.ID, body: body, what: verb + " balancer " + b.ID.name()})
}

func emptyBalancer(h header) *loadBalancer {
	b := &loadBalancer{header: h}
	p := &b.Properties
	p.Rules, p.Probes, p.NATRules, p.OutboundRules = []rule{}, []probe{}, []json.RawMessage{}, []json.RawMessage{}
	return b
}

// wantedBalancer returns a balancer with these frontends and the spec's rules. Pools are repeated as they are, since
// only a pool's own write changes its members.
//
// Only the Services in opening get new ports. The others' old ports still go, since Kubernetes gives their nodePorts to
// other Services. Two Services that have swapped theirs would otherwise wait for each other.
func (op *operation) wantedBalancer(
	have *loadBalancer, frontends byFamily[*frontend], opening []*service,
) *loadBalancer {
	b := emptyBalancer(have.header)
	p := &b.Properties
	served := where(op.families, func(f family) bool { return frontends[f] != nil })
	for _, f := range served {
		p.Frontends = append(p.Frontends, *frontends[f])
	}
	for _, s := range op.services {
		probes := map[probeSettings]reference{{}: {}}
		for _, f := range served {
			backends := s.pool(have, f)
			p.Pools = append(p.Pools, backends)
			for _, l := range s.listeners {
				if _, shared := probes[l.probe]; !shared {
					added := probe{Name: l.name()}
					added.Properties.probeSettings = l.probe
					p.Probes, probes[l.probe] = append(p.Probes, added), reference{b.ID.child("probes", added.Name)}
				}
				if !slices.Contains(opening, s) && !s.leadsTo(have, l.backendPort) {
					continue
				}
				settings := s.ruleSettings(l)
				settings.Frontend.ID = b.ID.child("frontendIPConfigurations", frontends[f].Name)
				settings.Pool.ID, settings.Probe = b.ID.child("backendAddressPools", backends.Name), probes[l.probe]
				p.Rules = append(p.Rules, rule{Name: l.name() + "-" + f.name(), Properties: settings})
			}
		}
	}
	return b
}

// ruleSettings leaves out the frontend, the pool and the probe.
func (s *service) ruleSettings(l listener) ruleSettings {
	settings := ruleSettings{
		Protocol: l.protocol, FrontendPort: l.port, BackendPort: l.nodePort, Distribution: "Default",
		IdleMinutes: optIdleTimeout.Get(s.Options), TCPReset: l.protocol == protocolTCP && !optNoReset.Get(s.Options),
		NoSNAT: true, // Or the nodes' own connections would leave from this Service's address.
	}
	if s.ClientAffinity {
		settings.Distribution = "SourceIP"
	}
	return settings
}

func sameSettings(want, have *loadBalancer) bool {
	w, h := want.Properties, have.Properties
	return len(h.NATRules)+len(h.NATPools)+len(h.OutboundRules) == 0 &&
		sameItems(w.Frontends, h.Frontends, sameButForCase) &&
		sameItems(w.Rules, h.Rules, func(a, b rule) bool { return a == b || sameButForCase(a, b) }) &&
		sameItems(w.Pools, h.Pools, func(a, b pool) bool { return a.Name == b.Name }) &&
		sameItems(w.Probes, h.Probes, func(a, b probe) bool {
			return a.Name == b.Name && a.Properties.probeSettings == b.Properties.probeSettings &&
				b.Properties.WhenAllDown != "AllProbedUp"
		})
}

// sameItems compares two lists of distinct items, in any order.
func sameItems[T any](want, have []T, same func(want, have T) bool) bool {
	if len(want) != len(have) {
		return false
	}
	for i, w := range want {
		if !same(w, have[i]) && !slices.ContainsFunc(have, func(h T) bool { return same(w, h) }) {
			return false
		}
	}
	return true
}

// sameButForCase compares values that hold resource ids.
func sameButForCase[T frontend | rule](a, b T) bool {
	x, _ := json.Marshal(a) // Every field has a JSON form.
	y, _ := json.Marshal(b)
	return strings.EqualFold(string(x), string(y))
}
