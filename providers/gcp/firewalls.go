package gcp

import (
	"context"
	"net/http"
	"net/netip"
	"reflect"
	"slices"
	"strings"

	"github.com/spanlb/spanlb/providers"
	"github.com/spanlb/spanlb/regions/v1alpha1"
)

const maxSourceRanges = 5000

// roles end the names of a front's firewall rules. They are written in this order, so that the rule which denies
// cuts off nobody who is about to be allowed.
var roles = []string{"checks", "allow", "deny"}

// probers are the sources of Google's health checks.
var (
	probersIPv4 = cidrs{
		prefixOf("35.191.0.0/16"), prefixOf("130.211.0.0/22"), prefixOf("209.85.152.0/22"), prefixOf("209.85.204.0/22"),
	}
	probersIPv6 = map[scheme]cidrs{
		external: {prefixOf("2600:1901:8001::/48")}, internal: {prefixOf("2600:2d00:1:b029::/64")},
	}
)

type firewall struct {
	meta
	policy
}

// policy is what a firewall rule does. spanlb's have no targets: the balancer's address, as their destination, is
// enough to keep them from other traffic.
type policy struct {
	Network        link      `json:"network"`
	Direction      string    `json:"direction"`
	Priority       int       `json:"priority"`
	Disabled       bool      `json:"disabled"`
	Sources        cidrs     `json:"sourceRanges,omitempty"`
	Destinations   cidrs     `json:"destinationRanges,omitempty"`
	Allowed        []traffic `json:"allowed,omitempty"`
	Denied         []traffic `json:"denied,omitempty"`
	SourceTags     []string  `json:"sourceTags,omitempty"`
	TargetTags     []string  `json:"targetTags,omitempty"`
	SourceAccounts []string  `json:"sourceServiceAccounts,omitempty"`
	TargetAccounts []string  `json:"targetServiceAccounts,omitempty"`
}

type traffic struct {
	Protocol string   `json:"IPProtocol"`
	Ports    []string `json:"ports,omitempty"`
}

func (f firewall) keys() []string { return append(f.meta.keys(), string(f.Network)) }

func trafficOf(tcpPorts, udpPorts []int32) (all []traffic) {
	all = []traffic{{"tcp", portTexts(tcpPorts)}, {"udp", portTexts(udpPorts)}}
	return where(all, func(t traffic) bool { return len(t.Ports) > 0 })
}

// firewallCollection is in the network's project, which in a Shared VPC is not the account's.
func (op *operation) firewallCollection() link {
	if op.network == "" {
		return op.project.join("global", kindFirewalls)
	}
	return op.network.project().join("global", kindFirewalls)
}

func (op *operation) managesFirewalls() bool { return manageFirewalls.Get(op.settings.Options) }

func (op *operation) readFirewalls(ctx context.Context) error {
	if !op.managesFirewalls() {
		return nil
	}
	found, err := op.firewalls.find(ctx, op.firewallCollection(), op.name, op.since)
	op.own.firewalls = owned(op.Spec.Owner, found)
	for _, f := range op.own.firewalls {
		op.Seen(partName(f.Link))
	}
	return op.explainHost(err)
}

// explainHost adds the ways out to a refusal by a Shared VPC's host project.
func (op *operation) explainHost(err error) error {
	host := op.firewallCollection().parent().parent()
	if e := providers.AsError(err); e != nil && e.Reason == providers.ReasonUnauthorized && host != op.project {
		return providers.NeedsUser(e.Reason, "%s in the Shared VPC's host project, %s; or write the firewall rules "+
			"yourself, and set the account's option %s to false", e.Message, host.name(), manageFirewalls.Key)
	}
	return err
}

func (op *operation) firewallPart(f *front, role string) meta {
	return op.newPart(f.family.lower() + "-" + role)
}

func (op *operation) firewallsOf(f *front) []firewall {
	prefix := op.firewallPart(f, "").Name
	return where(op.own.firewalls, func(w firewall) bool { return strings.HasPrefix(w.Name, prefix) })
}

func (op *operation) firewallFor(f *front, role string) *firewall {
	name := op.firewallPart(f, role).Name
	return first(op.own.firewalls, func(w firewall) bool { return w.Name == name })
}

// wantedPolicies returns a front's firewall rules by their names.
func (op *operation) wantedPolicies(f *front) map[string]policy {
	all, priority := map[string]policy{}, firewallPriority.Get(op.settings.Options)
	add := func(role string, sources cidrs, allowed []traffic) {
		p := policy{
			Network: op.network, Direction: "INGRESS", Priority: priority, Sources: sources,
			Destinations: cidrs{f.prefix}, Allowed: allowed,
		}
		if role == "deny" {
			p.Priority, p.Denied = priority+1, []traffic{{Protocol: "all"}}
		} else if len(sources) == 0 || len(allowed) == 0 {
			return // GCP would read no sources as all.
		}
		all[op.firewallPart(f, role).Name] = p
	}
	sources, tcpPorts, udpPorts := sourcesOf(op.Spec, f.family), portsOf(op.Spec, tcp), portsOf(op.Spec, udp)
	_, missing := op.planRules(f)
	if !isShared(op.Spec) && everyone(sources) && !slices.ContainsFunc(append(missing, f.rules...), rule.wide) {
		// The forwarding rules alone keep clients to the Service's ports, so one rule of the project's quota will do.
		add("allow", sources, trafficOf(append(tcpPorts, op.checkPorts()...), udpPorts))
		return all
	}
	probers := probersIPv4
	if f.family == ipv6 {
		probers = probersIPv6[schemeOf(op.Spec)]
	}
	add("checks", slices.SortedFunc(slices.Values(probers), netip.Prefix.Compare), trafficOf(op.checkPorts(), nil))
	for _, m := range op.Spec.Members {
		add(memberRole(m), sourcesOf(m, f.family), trafficOf(portsOf(m, tcp), portsOf(m, udp)))
	}
	if !isShared(op.Spec) {
		add("allow", sources, trafficOf(tcpPorts, udpPorts))
	}
	// Without it, any broad rule of the network would open the address too.
	add("deny", cidrs{wholeFamily[f.family]}, nil)
	return all
}

func (op *operation) syncFirewalls(ctx context.Context) error {
	if err := op.readFirewalls(ctx); err != nil {
		return err
	}
	op.members = slices.Repeat([]providers.MemberOutcome{{Outcome: providers.Outcome{AccessApplied: true}}},
		len(op.Spec.Members))
	for _, f := range where(op.fronts, func(f *front) bool { return f.wanted && f.prefix.IsValid() && !f.refused }) {
		if err := op.TryDefer(op.explainHost(op.guard(ctx, f))); err != nil {
			return err
		}
	}
	return nil
}

// guard starts the next change that a front's firewall rules need, or marks the front as guarded.
func (op *operation) guard(ctx context.Context, f *front) error {
	if !op.managesFirewalls() {
		// Assess refuses what needs firewall rules, but a running balancer keeps the settings that it last accepted.
		_, missing := op.planRules(f)
		f.guarded = !isShared(op.Spec) && everyone(sourcesOf(op.Spec, f.family)) &&
			!slices.ContainsFunc(missing, rule.wide)
		if !f.guarded {
			return providers.NeedsUser(providers.ReasonUnsupportedSetting,
				"the balancer needs firewall rules, and the CloudAccount has %s: false", manageFirewalls.Key)
		}
		return nil
	}
	have, wanted := op.firewallsOf(f), op.wantedPolicies(f)
	extra := where(have, func(w firewall) bool { return wanted[w.Name].Network == "" || op.opensAnothersPort(f, w) })
	if len(extra) > 0 && isShared(op.Spec) {
		return remove(ctx, op, op.firewalls, extra...) // They go first, since their ports may be a newcomer's.
	}
	order := slices.Clone(roles)
	if slices.ContainsFunc(have, func(w firewall) bool {
		return len(w.Denied) > 0 && w.Priority <= firewallPriority.Get(op.settings.Options)
	}) {
		slices.Reverse(order) // The priority was raised, and the others must not pass behind the rule that denies.
	}
	for _, role := range order {
		started, err := op.syncFirewall(ctx, f, role, wanted)
		if role == "allow" && isShared(op.Spec) {
			started, err = op.guardMembers(ctx, f, wanted)
		}
		if started || err != nil {
			return err
		}
	}
	if len(extra) > 0 {
		return remove(ctx, op, op.firewalls, extra...)
	}
	f.guarded = true
	if deny, ok := wanted[op.firewallPart(f, "deny").Name]; ok {
		return op.warnOfOverrides(ctx, f, deny)
	}
	return nil
}

// syncFirewall creates or updates the rule with this role, if it is wanted and differs.
func (op *operation) syncFirewall(
	ctx context.Context, f *front, role string, wanted map[string]policy,
) (started bool, _ error) {
	want := firewall{meta: op.firewallPart(f, role)}
	want.policy = wanted[want.Name]
	switch now := op.firewallFor(f, role); {
	case want.Network == "":
	case now == nil:
		return true, createPart(ctx, op, op.firewalls, op.firewallCollection(), want)
	case !reflect.DeepEqual(now.policy, want.policy):
		return true, update(ctx, op, op.firewalls, http.MethodPut, *now, want)
	}
	return false, nil
}

// opens reports whether the rule allows one of the ports.
func (p policy) opens(ports []v1alpha1.Port) bool {
	return slices.ContainsFunc(p.Allowed, func(t traffic) bool {
		return slices.ContainsFunc(ports, func(port v1alpha1.Port) bool {
			return t.Protocol == "all" ||
				strings.EqualFold(t.Protocol, string(port.Protocol)) && covers(spansOf(t.Ports), port.Port)
		})
	})
}

// warnOfOverrides names the rules of others that allow one of the Service's ports before spanlb's rule denies it.
func (op *operation) warnOfOverrides(ctx context.Context, f *front, deny policy) error {
	all, err := op.firewalls.find(ctx, op.firewallCollection(), string(op.network), op.since)
	for _, w := range all {
		if !w.partOf(op.Spec.Owner) && !w.Disabled && w.Direction == deny.Direction && w.Priority < deny.Priority &&
			w.opens(op.Spec.Ports) && slices.ContainsFunc(w.Sources, wholeFamily[f.family].Overlaps) &&
			(len(w.Destinations) == 0 || slices.ContainsFunc(w.Destinations, f.prefix.Overlaps)) {
			op.Warnf("ForeignFirewall", "%s has priority %d, so it may admit clients that the Service does not; give "+
				"it %d or more, or lower the account's %s", w.Link, w.Priority, deny.Priority, firewallPriority.Key)
		}
	}
	return err
}

// accessApplied reports whether the balancer is known to admit only whom the spec allows.
func (op *operation) accessApplied() bool {
	return op.fronts != nil &&
		!slices.ContainsFunc(op.fronts, func(f *front) bool { return len(f.rules) > 0 && !f.guarded })
}
