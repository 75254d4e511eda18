package gcp

import (
	"cmp"
	"net/netip"
	"slices"
	"strconv"
	"strings"

	"github.com/spanlb/spanlb/e2e/internal/sim"
	"github.com/spanlb/spanlb/e2e/internal/sim/lists"
)

const (
	ingress           = "INGRESS"
	defaultPriority   = 1000
	maxFirewallRanges = 5000
)

// Firewall is a VPC firewall rule.
type Firewall struct {
	Meta
	Network           string    `json:"network"`
	Direction         string    `json:"direction"`
	Priority          *int      `json:"priority"`
	SourceRanges      []string  `json:"sourceRanges,omitempty"`
	SourceTags        []string  `json:"sourceTags,omitempty"`
	DestinationRanges []string  `json:"destinationRanges,omitempty"`
	TargetTags        []string  `json:"targetTags,omitempty"`
	Allowed           []Traffic `json:"allowed,omitempty"`
	Denied            []Traffic `json:"denied,omitempty"`
	Disabled          bool      `json:"disabled"`
	LogConfig         LogConfig `json:"logConfig"`
}

// Traffic is a protocol and its ports, such as "80" and "8000-8080". No ports means all.
type Traffic struct {
	IPProtocol string   `json:"IPProtocol"`
	Ports      []string `json:"ports,omitempty"`
}

// parseRange also takes a bare address. A malformed range gives the zero value, which contains nothing.
func parseRange(text string) netip.Prefix {
	if !strings.Contains(text, "/") {
		addr, _ := netip.ParseAddr(text)
		return netip.PrefixFrom(addr, addr.BitLen())
	}
	prefix, _ := netip.ParsePrefix(text)
	return prefix
}

func inRanges(ranges []string, addr netip.Addr) bool {
	return slices.ContainsFunc(ranges, func(text string) bool { return parseRange(text).Contains(addr) })
}

func (f *Firewall) prepare(c *Cloud) error {
	f.Network, f.Priority = cmp.Or(f.Network, "global/networks/"+Default), cmp.Or(f.Priority, new(defaultPriority))
	network, err := resolve[*Network](c, &f.Meta, "network", &f.Network)
	if err := cmp.Or(err, oneOf("direction", &f.Direction, ingress, "EGRESS")); err != nil {
		return err
	}
	ranges := slices.Concat(f.SourceRanges, f.DestinationRanges)
	is6 := len(ranges) > 0 && parseRange(ranges[0]).Addr().Is6()
	if len(f.SourceRanges)+len(f.SourceTags) == 0 && f.Direction == ingress {
		f.SourceRanges = []string{map[bool]string{false: "0.0.0.0/0", true: "::/0"}[is6]}
	}
	err = cmp.Or(
		require(network.scope == f.scope, "network", f.Network, "Cross project referencing is not allowed."),
		between("priority", f.Priority, 0, 0, 65535),
		require((len(f.Allowed) > 0) != (len(f.Denied) > 0), "allowed", f.Allowed,
			"Exactly one of allowed and denied must be set."),
		require(max(len(f.SourceRanges), len(f.DestinationRanges)) <= maxFirewallRanges, "sourceRanges", len(ranges),
			"At most 5000 ranges may be given."),
	)
	for _, text := range ranges {
		prefix := parseRange(text)
		err = cmp.Or(err,
			require(prefix.IsValid(), "sourceRanges", text, "Must be a CIDR address range."),
			require(prefix.Addr().Is6() == is6, "sourceRanges", text, "IPv4 and IPv6 cannot be mixed in one rule."))
	}
	for _, tag := range slices.Concat(f.SourceTags, f.TargetTags) {
		err = cmp.Or(err, require(namePattern.MatchString(tag), "targetTags", tag, "Must be a valid name."))
	}
	for _, list := range [][]Traffic{f.Allowed, f.Denied} {
		for i := range list {
			err = cmp.Or(err, list[i].prepare())
		}
	}
	return err
}

func (t *Traffic) prepare() error {
	t.IPProtocol = strings.ToLower(t.IPProtocol)
	_, notNumber := strconv.ParseUint(t.IPProtocol, 10, 8)
	hasPorts := slices.Contains([]string{"tcp", "udp", "sctp", "6", "17", "132"}, t.IPProtocol)
	named := hasPorts || slices.Contains([]string{"all", "icmp", "esp", "ah", "ipip"}, t.IPProtocol)
	return cmp.Or(
		require(named || notNumber == nil, "allowed.IPProtocol", t.IPProtocol, "Must be a protocol or its number."),
		require(len(t.Ports) == 0 || hasPorts && !slices.Contains(lists.Map(t.Ports, parseSpan), portSpan{}),
			"allowed.ports", t.Ports, "Must be ports or port ranges of TCP, UDP or SCTP."),
	)
}

func (f *Firewall) mayReplace(_ *Cloud, old Resource) error {
	before := old.(*Firewall)
	return cmp.Or(
		unchanged("network", f.Network, before.Network), unchanged("direction", f.Direction, before.Direction),
		require(f.allows() == before.allows(), "allowed", f.Allowed, "A rule's action cannot be modified."),
	)
}

func (f *Firewall) allows() bool { return len(f.Allowed) > 0 }

// guards reports whether the rule applies to some traffic for that address.
func (f *Firewall) guards(vip netip.Addr) bool {
	return f.Direction == ingress && !f.Disabled && !f.creating() &&
		(len(f.DestinationRanges) == 0 || inRanges(f.DestinationRanges, vip))
}

func (f *Firewall) appliesTo(in *Instance) bool {
	return f.Network == in.nic().Network && (len(f.TargetTags) == 0 ||
		slices.ContainsFunc(f.TargetTags, func(tag string) bool { return slices.Contains(in.Tags.Items, tag) }))
}

func (f *Firewall) spans(protocol sim.Protocol) (spans []portSpan) {
	names := []string{"all", string(protocol), map[sim.Protocol]string{sim.TCP: "6", sim.UDP: "17"}[protocol]}
	for _, t := range slices.Concat(f.Allowed, f.Denied) {
		if !slices.Contains(names, t.IPProtocol) {
			continue
		}
		if spans = append(spans, lists.Map(t.Ports, parseSpan)...); len(t.Ports) == 0 {
			spans = append(spans, everyPort)
		}
	}
	return spans
}

// policy is the rules for one port of one VM, in the order in which they apply. It shares nothing
// with the state, so connections may use it without the lock.
type policy []verdict

type verdict struct {
	allow   bool
	rank    int
	sources []netip.Prefix
}

func policyOf(guards []*Firewall, in *Instance, protocol sim.Protocol, port int) (p policy) {
	for _, f := range guards {
		if f.appliesTo(in) && covers(f.spans(protocol), portSpan{port, port}) {
			priority := *cmp.Or(f.Priority, new(defaultPriority))
			v := verdict{f.allows(), 2 * priority, lists.Map(f.SourceRanges, parseRange)}
			if v.allow { // at the same priority, a deny wins
				v.rank++
			}
			p = append(p, v)
		}
	}
	slices.SortFunc(p, func(a, b verdict) int { return a.rank - b.rank })
	return p
}

func (p policy) admits(client netip.Addr) bool {
	return lists.Find(p, func(v verdict) bool {
		return slices.ContainsFunc(v.sources, func(source netip.Prefix) bool { return source.Contains(client) })
	}).allow
}

// checkers returns an address from each range that a balancer's health checks come from.
func checkers(scheme string, vip netip.Addr) []netip.Addr {
	from := []string{"35.191.10.1", "209.85.153.1", "209.85.205.1"}
	switch {
	case scheme == internal && vip.Is6():
		from = []string{"2600:2d00:1:b029::a1"}
	case vip.Is6():
		from = []string{"2600:1901:8001:7::a1"}
	case scheme == internal:
		from = []string{"35.191.10.1", "130.211.1.1"}
	}
	return lists.Map(from, netip.MustParseAddr)
}
