package azure

import (
	"crypto/sha256"
	"fmt"
	"net/netip"
	"slices"
	"strconv"
	"strings"

	"github.com/spanlb/spanlb/providers"
)

const (
	allow, deny = "Allow", "Deny"
	// These are sources and destinations. The last three are service tags.
	anyone, internet, ownNetwork, azureProbes = "*", "Internet", "VirtualNetwork", "AzureLoadBalancer"
)

// band is a range of priorities. The lowest priority wins, so the bands keep a Service's rules in order whatever other
// rules come and go.
type band struct{ from, to int }

var (
	deniedBand  = band{500, 999}
	allowedBand = band{1000, 1999}
	restBand    = band{2000, 2999}
)

func (b band) has(priority int) bool { return b.from <= priority && priority <= b.to }

// access is who may connect over one family.
type access struct {
	internal, noRules bool
	// restricted is set if only ranges and tags may connect. Both may be empty, if the ranges are of the other family.
	restricted     bool
	ranges, denied []netip.Prefix
	tags           []string
	// strict applies the restriction to the virtual network as well.
	strict bool
}

func accessOf(spec providers.Spec, f family) access {
	ofFamily := func(p netip.Prefix) bool { return p.IsValid() && familyOf(p.Addr()) == f }
	a := access{
		internal: spec.Internal, noRules: optNoSecurityRules.Get(spec.Options),
		ranges: where(spec.SourceRanges, ofFamily), denied: where(spec.DeniedRanges, ofFamily),
		tags: optServiceTags.Get(spec.Options), strict: spec.Internal || optDenyAll.Get(spec.Options),
	}
	a.restricted = len(spec.SourceRanges)+len(a.tags) > 0 &&
		!slices.ContainsFunc(a.ranges, func(p netip.Prefix) bool { return p.Bits() == 0 })
	return a
}

// sourceRule is a security rule without its protocol, ports and destinations.
type sourceRule struct {
	name, access string
	band         band
	sources      []string
}

// rules returns the rules in the order in which they apply. Azure's default rules admit the virtual network and the
// probes, and nobody else.
func (a access) rules() (rules []sourceRule) {
	if a.noRules {
		return nil
	}
	if len(a.denied) > 0 {
		rules = append(rules, sourceRule{"deny", deny, deniedBand, merged(a.denied)})
	}
	if !a.restricted {
		if !a.internal {
			rules = append(rules, sourceRule{"allow", allow, allowedBand, []string{internet}})
		}
		return rules
	}
	if len(a.ranges) > 0 {
		rules = append(rules, sourceRule{"allow", allow, allowedBand, merged(a.ranges)})
	}
	tags, rest := a.tags, internet
	if a.strict {
		tags, rest = append(slices.Clone(tags), azureProbes), anyone
	}
	for _, tag := range tags {
		name := "allow-" + digest(strings.ToLower(tag))
		if !slices.ContainsFunc(rules, func(r sourceRule) bool { return r.name == name }) {
			rules = append(rules, sourceRule{name, allow, allowedBand, []string{tag}})
		}
	}
	return append(rules, sourceRule{"deny-rest", deny, restBand, []string{rest}})
}

func digest(values ...string) string {
	return fmt.Sprintf("%.4x", sha256.Sum256([]byte(strings.Join(values, " "))))
}

// merged returns the fewest ranges that cover exactly the same addresses. Azure refuses ranges that overlap, and takes
// only 4,000 sources and 4,000 destinations in a group.
func merged(ranges []netip.Prefix) (texts []string) {
	var kept []netip.Prefix
	for _, p := range slices.SortedFunc(slices.Values(ranges), func(a, b netip.Prefix) int {
		if c := a.Addr().Compare(b.Addr()); c != 0 {
			return c
		}
		return a.Bits() - b.Bits()
	}) {
		if len(kept) > 0 && kept[len(kept)-1].Overlaps(p) {
			continue
		}
		// Two halves make a whole.
		for len(kept) > 0 && p.Bits() > 1 {
			last, whole := kept[len(kept)-1], netip.PrefixFrom(p.Addr(), p.Bits()-1).Masked()
			if last.Bits() != p.Bits() || !whole.Contains(last.Addr()) {
				break
			}
			kept, p = kept[:len(kept)-1], whole
		}
		kept = append(kept, p)
	}
	for _, p := range kept {
		if p.IsSingleIP() {
			texts = append(texts, p.Addr().String())
		} else {
			texts = append(texts, p.String())
		}
	}
	return texts
}

func single(ip netip.Addr) netip.Prefix { return netip.PrefixFrom(ip, ip.BitLen()) }

// both joins the singular and the plural field of one of Azure's lists.
func both(one string, many []string) []string {
	if one == "" {
		return many
	}
	return append([]string{one}, many...)
}

// split is the reverse of both.
func split(values []string) (one string, many []string) {
	if len(values) == 1 {
		return values[0], nil
	}
	return "", values
}

func anyContains(ranges []string, ip netip.Addr) bool {
	return slices.ContainsFunc(ranges, func(text string) bool {
		p, err := parseCIDR(text)
		return err == nil && p.Contains(ip)
	})
}

var parseCIDR = providers.CIDR().Parse

func (r securityRule) sources() []string { return both(r.Properties.Source, r.Properties.Sources) }
func (r securityRule) ports() []string   { return both(r.Properties.Port, r.Properties.Ports) }

func (r securityRule) destinations() []string {
	return both(r.Properties.Destination, r.Properties.Destinations)
}

func (r securityRule) inbound() bool { return strings.EqualFold(r.Properties.Direction, "Inbound") }

func (r securityRule) coversPort(p backendPort) bool {
	return (r.Properties.Protocol == anyone || strings.EqualFold(r.Properties.Protocol, p.protocol)) &&
		slices.ContainsFunc(r.ports(), func(text string) bool {
			from, to, isRange := strings.Cut(text, "-")
			low, _ := strconv.Atoi(from)
			high, port := low, int(p.nodePort)
			if isRange {
				high, _ = strconv.Atoi(to)
			}
			return text == anyone || low == port || low < port && port <= high
		})
}

// sameEffect compares two rules, apart from their priorities.
func sameEffect(a, b securityRule) bool {
	same := func(a, b []string) bool { return slices.Equal(canonical(a), canonical(b)) }
	x, y := a.Properties, b.Properties
	return strings.EqualFold(x.Protocol, y.Protocol) && x.Access == y.Access && a.inbound() == b.inbound() &&
		x.SourcePort == y.SourcePort && x.Description == y.Description &&
		same(a.sources(), b.sources()) && same(a.destinations(), b.destinations()) && same(a.ports(), b.ports())
}

func canonical(values []string) []string {
	all := make([]string, len(values))
	for i, text := range values {
		if all[i] = strings.ToLower(text); strings.ContainsAny(text, ".:") {
			if p, err := parseCIDR(text); err == nil {
				all[i] = p.String()
			}
		}
	}
	slices.Sort(all)
	return all
}
