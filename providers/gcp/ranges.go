package gcp

import (
	"cmp"
	"encoding/json"
	"fmt"
	"net/netip"
	"slices"
	"strconv"
	"strings"

	"github.com/spanlb/spanlb/providers"
)

// span is a range of ports, with both ends.
type span struct{ low, high int32 }

// spansOf reads ports such as "80" and "80-90". In the API, no ports means all.
func spansOf(texts []string) (all []span) {
	for _, text := range texts {
		from, to, _ := strings.Cut(text, "-")
		low, _ := strconv.ParseUint(from, 10, 16)
		high, _ := strconv.ParseUint(cmp.Or(to, from), 10, 16)
		all = append(all, span{int32(low), int32(high)})
	}
	if len(all) == 0 {
		return []span{{0, 65535}}
	}
	return all
}

func covers(spans []span, port int32) bool {
	return slices.ContainsFunc(spans, func(s span) bool { return s.low <= port && port <= s.high })
}

// portTexts writes ports for a firewall rule, with neighbours joined into ranges.
func portTexts(ports []int32) (texts []string) {
	for ports = slices.Compact(slices.Sorted(slices.Values(ports))); len(ports) > 0; {
		n := 1
		for n < len(ports) && ports[n] == ports[n-1]+1 {
			n++
		}
		text := fmt.Sprint(ports[0])
		if n > 1 {
			text += fmt.Sprint("-", ports[n-1])
		}
		texts, ports = append(texts, text), ports[n:]
	}
	return texts
}

var wholeFamily = map[family]netip.Prefix{ipv4: prefixOf("0.0.0.0/0"), ipv6: prefixOf("::/0")}

// sourcesOf returns the clients of one family that the spec admits. The denied ranges are cut out of them, so that one
// write takes a balancer from one access list to the next, with no mixture in between.
func sourcesOf(spec providers.Spec, f family) (sources []netip.Prefix) {
	allowed := where(spec.SourceRanges, wholeFamily[f].Overlaps)
	if len(spec.SourceRanges) == 0 {
		allowed = []netip.Prefix{wholeFamily[f]}
	}
	for _, p := range allowed {
		sources = appendWithout(sources, p.Masked(), spec.DeniedRanges)
	}
	slices.SortFunc(sources, netip.Prefix.Compare)
	return slices.Compact(sources)
}

// appendWithout appends what is left of p without the denied ranges.
func appendWithout(to []netip.Prefix, p netip.Prefix, denied []netip.Prefix) []netip.Prefix {
	if denied = where(denied, p.Overlaps); len(denied) == 0 {
		return append(to, p)
	}
	if slices.ContainsFunc(denied, func(d netip.Prefix) bool { return d.Bits() <= p.Bits() }) {
		return to
	}
	bytes := p.Addr().AsSlice()
	bytes[p.Bits()/8] |= 0x80 >> (p.Bits() % 8)
	upper, _ := netip.AddrFromSlice(bytes)
	to = appendWithout(to, netip.PrefixFrom(p.Addr(), p.Bits()+1), denied)
	return appendWithout(to, netip.PrefixFrom(upper, p.Bits()+1), denied)
}

func everyone(sources []netip.Prefix) bool {
	return slices.ContainsFunc(sources, func(p netip.Prefix) bool { return p.Bits() == 0 })
}

// cidrs are ranges in a firewall rule. They are read into one spelling and order, so that they can be compared.
type cidrs []netip.Prefix

func (c *cidrs) UnmarshalJSON(text []byte) error {
	var texts []string
	err := json.Unmarshal(text, &texts)
	for _, t := range texts {
		*c = append(*c, prefixOf(t))
	}
	slices.SortFunc(*c, netip.Prefix.Compare)
	return err
}
