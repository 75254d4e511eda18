package azure

import (
	"fmt"
	"net/netip"
	"slices"
	"strconv"
	"strings"

	"github.com/spanlb/spanlb/providers"
)

// description marks a security rule as the owner's, since rules have no tags.
func (op *operation) description(install string) string {
	return fmt.Sprintf("Managed by spanlb for %s, install %s", op.name, install)
}

func (op *operation) owns(r securityRule) bool {
	owner, text := op.Spec.Owner, r.Properties.Description
	rest, named := strings.CutPrefix(r.Name, op.name)
	return named && strings.HasPrefix(rest, "-") &&
		(text == op.description(owner.Install) || owner.Inherits != "" && text == op.description(owner.Inherits))
}

// ownRules returns a Service's rules in a group. For nil, it returns the balancer's rules that no Service has any more.
func (op *operation) ownRules(s *service, g *securityGroup) []securityRule {
	return where(g.Properties.Rules, func(r securityRule) bool {
		if !op.owns(r) {
			return false
		}
		holder, _ := first(op.services, func(s *service) bool { return strings.Contains(r.Name, s.suffix) })
		return holder == s
	})
}

// wantedRule has no priority yet.
type wantedRule struct {
	securityRule
	band band
}

// wantedRules returns a Service's rules for a group, in the order in which they apply. They cover the spec's ports on
// the chosen nodes. They also go on covering what the balancer still uses, but never open a port or a machine that
// someone else has added to it.
func (op *operation) wantedRules(s *service, g *securityGroup) (wanted []wantedRule) {
	if s == nil {
		return nil
	}
	own, ports := op.ownRules(s, g), s.backendPorts()
	for _, r := range s.rules(op.lb) {
		if slices.ContainsFunc(own, func(o securityRule) bool { return o.coversPort(r.backend()) }) {
			ports = appendNew(ports, r.backend())
		}
	}
	var formerNodes []netip.Prefix
	if op.lb.Properties.State.failed() {
		// It may still use ports and members that it no longer shows.
		ports, formerNodes = coveredBy(own, ports)
	}
	for _, f := range families {
		nodes := where(formerNodes, func(p netip.Prefix) bool { return familyOf(p.Addr()) == f })
		nodes = append(nodes, op.chosenBehind(s, g.ID, f)...)
		for _, ip := range s.pool(op.lb, f).addresses() {
			if op.staysCovered(s, ip, g.ID) && covered(own, ip) {
				nodes = append(nodes, single(ip))
			}
		}
		for _, source := range accessOf(s.Spec, f).rules() {
			for _, protocol := range []string{protocolTCP, protocolUDP} {
				var numbers []string
				for _, p := range where(ports, func(p backendPort) bool { return p.protocol == protocol }) {
					numbers = append(numbers, strconv.Itoa(int(p.nodePort)))
				}
				probesUDP := protocol == protocolUDP && source.sources[0] == azureProbes
				if len(nodes) > 0 && len(numbers) > 0 && !probesUDP {
					wanted = append(wanted, op.newRule(s, source, f, protocol, merged(nodes), numbers))
				}
			}
		}
	}
	slices.SortStableFunc(wanted, func(a, b wantedRule) int { return a.band.from - b.band.from })
	return wanted
}

func (op *operation) newRule(
	s *service, source sourceRule, f family, protocol string, nodes, ports []string,
) wantedRule {
	r := wantedRule{band: source.band}
	r.Name = strings.Join([]string{op.name + s.suffix, strings.ToLower(protocol), f.name(), source.name}, "-")
	slices.Sort(ports)
	if source.band == deniedBand {
		// A changed deny list is a new rule, so that both the old and the new apply while the other rules change.
		r.Name += "-" + digest(slices.Concat(source.sources, nodes, ports)...)
	}
	p := &r.Properties
	p.Description, p.Direction, p.SourcePort = op.description(op.Spec.Owner.Install), "Inbound", anyone
	p.Access, p.Protocol = source.access, protocol
	p.Source, p.Sources = split(source.sources)
	p.Destination, p.Destinations = split(nodes)
	p.Port, p.Ports = split(ports)
	return r
}

// chosenBehind returns the addresses of the chosen targets whose traffic passes a group.
func (op *operation) chosenBehind(s *service, group resourceID, f family) (nodes []netip.Prefix) {
	for _, t := range s.choices[f].Want {
		if m := op.machines.byNode[t.Node]; slices.ContainsFunc(m.groups, group.is) {
			nodes = append(nodes, single(m.addresses[f]))
		}
	}
	return nodes
}

// staysCovered is false for a member that is known to be behind other groups now.
func (op *operation) staysCovered(s *service, ip netip.Addr, group resourceID) bool {
	for _, t := range s.choices[familyOf(ip)].Want {
		if m := op.machines.byNode[t.Node]; m.addresses[familyOf(ip)] == ip {
			return slices.ContainsFunc(m.groups, group.is)
		}
	}
	return true
}

// coveredBy adds the rules' ports to ports, and returns their destinations.
func coveredBy(rules []securityRule, ports []backendPort) (_ []backendPort, nodes []netip.Prefix) {
	for _, r := range rules {
		for _, text := range r.ports() {
			if number, err := strconv.ParseUint(text, 10, 16); err == nil {
				ports = appendNew(ports, backendPort{r.Properties.Protocol, int32(number)})
			}
		}
		for _, text := range r.destinations() {
			if p, err := parseCIDR(text); err == nil {
				nodes = append(nodes, p)
			}
		}
	}
	return ports, nodes
}

func covered(rules []securityRule, ip netip.Addr) bool {
	return slices.ContainsFunc(rules, func(r securityRule) bool { return anyContains(r.destinations(), ip) })
}

// warnOfForeignRules reports others' rules that come before one of the owner's and say the opposite. They are the
// administrator's, so spanlb does not put its own before them.
func (op *operation) warnOfForeignRules(s *service, g *securityGroup) {
	own, ports := op.ownRules(s, g), s.backendPorts()
	for _, r := range g.Properties.Rules {
		overridden, ok := first(own, func(o securityRule) bool {
			return o.Properties.Priority > r.Properties.Priority && o.Properties.Access != r.Properties.Access
		})
		if !ok || !r.inbound() || !slices.ContainsFunc(ports, r.coversPort) || op.owns(r) || !op.reachesTarget(r) {
			continue
		}
		isClient := func(source string) bool {
			if r.Properties.Access == deny {
				return slices.Contains([]string{anyone, "0.0.0.0/0", "::/0"}, source) ||
					source == internet && !op.Spec.Internal
			}
			return source != azureProbes && (source != ownNetwork || op.Spec.Internal)
		}
		if slices.ContainsFunc(r.sources(), isClient) {
			op.warn(s, providers.Problemf(reasonForeignRule, "rule %s of security group %s (%s, priority %d) "+
				"overrides the Service's %s rule on its nodePorts; take them out of that rule, or give it a priority "+
				"above %d", r.Name, g.Name, r.Properties.Access, r.Properties.Priority, overridden.Properties.Access,
				restBand.to))
		}
	}
}

func (op *operation) reachesTarget(r securityRule) bool {
	to := r.destinations()
	return slices.Contains(to, anyone) || slices.Contains(to, ownNetwork) ||
		slices.ContainsFunc(op.lb.Properties.Pools, func(p pool) bool {
			return slices.ContainsFunc(p.addresses(), func(ip netip.Addr) bool { return anyContains(to, ip) })
		})
}
