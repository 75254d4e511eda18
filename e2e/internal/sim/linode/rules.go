package linode

import (
	"encoding/json"
	"fmt"
	"hash/crc32"
	"net/netip"
	"slices"
	"strconv"
	"strings"

	"github.com/spanlb/spanlb/e2e/internal/sim/lists"
)

const (
	accept = "ACCEPT"
	drop   = "DROP"

	maxRules      = 25
	maxAddresses  = 255
	maxPortPieces = 15
)

type rulesView struct {
	Rules
	Version     int    `json:"version"`
	Fingerprint string `json:"fingerprint"`
}

func (f *Firewall) viewRules() rulesView {
	return rulesView{Rules: f.Rules, Version: f.Version, Fingerprint: f.Rules.fingerprint()}
}

func (rs Rules) fingerprint() string {
	sum := crc32.NewIEEE()
	_ = json.NewEncoder(sum).Encode(rs) // Strings always encode.
	return fmt.Sprintf("%08x", sum.Sum32())
}

func (rs Rules) check(p problems) {
	p.oneOf("inbound_policy", rs.InboundPolicy, accept, drop)
	p.oneOf("outbound_policy", rs.OutboundPolicy, accept, drop)
	p.require(len(rs.Inbound)+len(rs.Outbound) <= maxRules, "inbound",
		fmt.Sprintf("A Firewall may have at most %d rules", maxRules))
	for i, rule := range rs.Inbound {
		rule.check(p.item("inbound", i))
	}
	for i, rule := range rs.Outbound {
		rule.check(p.item("outbound", i))
	}
}

func (rule Rule) check(p problems) {
	p.oneOf("action", rule.Action, accept, drop)
	p.oneOf("protocol", rule.Protocol, "TCP", "UDP", "ICMP", "IPENCAP", "ALL")
	// The API allows a rule with no label, but linodego then sends "", which is too short.
	p.length("label", rule.Label, 3, 32)
	p.length("description", rule.Description, 0, 100)
	if rule.Ports != "" &&
		p.require(rule.Protocol == "TCP" || rule.Protocol == "UDP", "ports", "Only TCP and UDP rules take ports") {
		_, ok := parsePorts(rule.Ports)
		p.require(ok, "ports",
			fmt.Sprintf("Must be ports or ranges within 1-65535, in at most %d pieces", maxPortPieces))
	}
	count := len(rule.Addresses.IPv4) + len(rule.Addresses.IPv6)
	p.require(1 <= count && count <= maxAddresses, "addresses", fmt.Sprintf("Must hold 1-%d addresses", maxAddresses))
	checkNetworks(p, "addresses.ipv4", rule.Addresses.IPv4, netip.Addr.Is4)
	checkNetworks(p, "addresses.ipv6", rule.Addresses.IPv6, netip.Addr.Is6)
}

func checkNetworks(p problems, field string, networks []string, inFamily func(netip.Addr) bool) {
	p.require(networks == nil || len(networks) > 0, field, "Must not be an empty list")
	for i, network := range networks {
		prefix, err := netip.ParsePrefix(network)
		p.require(err == nil && inFamily(prefix.Addr()), fmt.Sprintf("%s[%d]", field, i), "Must be in IP/mask format")
	}
}

type portRange struct{ low, high int }

// parsePorts reads a list such as "22-24, 80", in which a range is two pieces.
func parsePorts(list string) (ranges []portRange, ok bool) {
	pieces := 0
	for part := range strings.SplitSeq(strings.ReplaceAll(list, ", ", ","), ",") {
		first, last, isRange := strings.Cut(part, "-")
		low := parsePort(first)
		high := low
		pieces++
		if isRange {
			high = parsePort(last)
			pieces++
		}
		if low == 0 || isRange && high <= low {
			return nil, false
		}
		ranges = append(ranges, portRange{low, high})
	}
	return ranges, pieces <= maxPortPieces
}

// parsePort returns zero for anything but a port without leading zeroes.
func parsePort(s string) int {
	port, err := strconv.ParseUint(s, 10, 16)
	if err != nil || s[0] == '0' {
		return 0
	}
	return int(port)
}

// admits returns a function that reports whether a client may reach a TCP port. It works
// on a copy of the rules, so the data plane can call it without the lock.
func (rs Rules) admits(port int) func(netip.Addr) bool {
	type matcher struct {
		network netip.Prefix
		admit   bool
	}
	var matchers []matcher
	for _, rule := range lists.Filter(rs.Inbound, func(rule Rule) bool { return rule.covers(port) }) {
		for _, network := range slices.Concat(rule.Addresses.IPv4, rule.Addresses.IPv6) {
			if prefix, err := netip.ParsePrefix(network); err == nil {
				matchers = append(matchers, matcher{prefix, rule.Action == accept})
			}
		}
	}
	fallback := rs.InboundPolicy == accept
	return func(client netip.Addr) bool {
		for _, v := range matchers {
			if v.network.Contains(client.Unmap()) {
				return v.admit
			}
		}
		return fallback
	}
}

func (rule Rule) covers(port int) bool {
	if rule.Protocol != "TCP" && rule.Protocol != "ALL" {
		return false
	}
	ranges, _ := parsePorts(rule.Ports)
	return rule.Ports == "" ||
		slices.ContainsFunc(ranges, func(r portRange) bool { return r.low <= port && port <= r.high })
}
