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

func (b *loadBalancer) leadsTo(p backendPort) bool {
	return slices.ContainsFunc(b.Properties.Rules, func(r rule) bool { return r.backend() == p })
}

func (f frontend) internal() bool { return f.Properties.Subnet.ID != "" }

// exposedAsAsked is false for a preserved balancer that a Service of the other exposure takes back.
func (op *operation) exposedAsAsked() bool {
	return !slices.ContainsFunc(op.lb.Properties.Frontends, func(f frontend) bool {
		return f.internal() != op.Spec.Internal
	})
}

// hasOldPorts reports whether the balancer leads to a nodePort that the Service no longer has.
func (op *operation) hasOldPorts() bool {
	ports := op.backendPorts()
	return slices.ContainsFunc(op.lb.Properties.Rules, func(r rule) bool {
		return !slices.Contains(ports, r.backend())
	})
}

func (op *operation) updateBalancer(ctx context.Context) error {
	frontends, err := op.wantedFrontends(ctx, op.lb)
	if op.TryDefer(err) != nil {
		return err
	}
	want := op.wantedBalancer(op.lb, frontends)
	op.Memory.portsRefused = op.Memory.portsRefused && op.hasOldPorts()
	if !op.secured || !op.exposedAsAsked() || op.Memory.portsRefused {
		// Old ports still go, since Kubernetes gives their nodePorts to other Services. Two Services that have swapped
		// theirs would otherwise wait for each other.
		want.Properties.Rules = where(want.Properties.Rules, func(r rule) bool { return op.lb.leadsTo(r.backend()) })
	}
	if len(want.Properties.Frontends) == 0 || sameSettings(want, op.lb) && !op.lb.Properties.State.failed() {
		return nil
	}
	if err = op.putBalancer(ctx, want, "update"); err == nil && op.Memory.portsRefused {
		return op.working("update balancer " + op.lb.Name) // The next call adds the new ports.
	}
	return err
}

func (op *operation) putBalancer(ctx context.Context, b *loadBalancer, verb string) error {
	body := *b
	body.ID, body.Name, body.ETag = "", "", ""
	return op.writeBalancer(ctx,
		request{method: http.MethodPut, id: b.ID, body: body, what: verb + " balancer " + b.ID.name()})
}

// wantedBalancer returns a balancer with these frontends and the spec's rules. Pools are repeated as they are, since
// only a pool's own write changes its members.
func (op *operation) wantedBalancer(have *loadBalancer, frontends byFamily[*frontend]) *loadBalancer {
	b := &loadBalancer{header: have.header}
	p := &b.Properties
	p.Rules, p.Probes, p.NATRules, p.OutboundRules = []rule{}, []probe{}, []json.RawMessage{}, []json.RawMessage{}
	probes := map[probeSettings]reference{{}: {}}
	for _, f := range op.families {
		if frontends[f] == nil {
			continue
		}
		backends := have.pool(f)
		p.Frontends, p.Pools = append(p.Frontends, *frontends[f]), append(p.Pools, backends)
		for _, l := range op.listeners {
			if _, shared := probes[l.probe]; !shared {
				added := probe{Name: l.name()}
				added.Properties.probeSettings = l.probe
				p.Probes, probes[l.probe] = append(p.Probes, added), reference{b.ID.child("probes", added.Name)}
			}
			settings := ruleSettings{
				Frontend: reference{b.ID.child("frontendIPConfigurations", frontends[f].Name)},
				Pool:     reference{b.ID.child("backendAddressPools", backends.Name)}, Probe: probes[l.probe],
				Protocol: l.protocol, FrontendPort: l.port, BackendPort: l.nodePort, Distribution: "Default",
				IdleMinutes: optIdleTimeout.Get(op.Spec.Options),
				TCPReset:    l.protocol == protocolTCP && !optNoReset.Get(op.Spec.Options),
				NoSNAT:      true, // Or the nodes' own connections would leave from this Service's address.
			}
			if op.Spec.ClientAffinity {
				settings.Distribution = "SourceIP"
			}
			p.Rules = append(p.Rules, rule{Name: l.name() + "-" + f.name(), Properties: settings})
		}
	}
	return b
}

func sameSettings(want, have *loadBalancer) bool {
	w, h := want.Properties, have.Properties
	return len(h.NATRules)+len(h.NATPools)+len(h.OutboundRules) == 0 &&
		sameItems(w.Frontends, h.Frontends, sameButForCase) && sameItems(w.Rules, h.Rules, sameButForCase) &&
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
