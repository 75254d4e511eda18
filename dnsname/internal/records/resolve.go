package records

import (
	"cmp"
	"crypto/sha256"
	"encoding/hex"
	"maps"
	"net/netip"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/util/validation"

	"github.com/spanlb/spanlb/dnsname/internal/geo"
)

// Health is what probes have shown of an address.
type Health uint8

// An address is Unprobed when no probe is wanted, allowed or possible.
const (
	Unprobed Health = iota
	Up
	Down
)

// Address is a published address and its health.
type Address struct {
	Addr   netip.Addr
	Health Health
}

// Member is one published balancer of a Service. It has at least one address.
type Member struct {
	Provider, Region string
	Addresses        []Address
	// Serving is true if the cloud reports a healthy target and Kubernetes shows a backend for the balancer.
	Serving  bool
	TTL      uint32
	Weight   *int32
	Priority int32
	// DrainRank is 0 unless the region is being drained. It counts before Priority.
	DrainRank int
	// Nearest and AAAAFromAll are as in v1alpha1.DNS, and At is its Coordinates.
	Nearest, AAAAFromAll bool
	At                   geo.Point
}

func (b Member) region() string { return b.Provider + "/" + b.Region }

// healthy judges a balancer by those of its addresses that are probed. A server with no IPv6 route must still drop the
// AAAA record of a region that is down on IPv4.
func (b Member) healthy() bool {
	has := func(h Health) bool {
		return slices.ContainsFunc(b.Addresses, func(a Address) bool { return a.Health == h })
	}
	return b.Serving && (has(Up) || !has(Down))
}

func (b Member) compare(o Member) int {
	return cmp.Or(cmp.Compare(b.DrainRank, o.DrainRank), cmp.Compare(b.Priority, o.Priority))
}

func (b Member) weight() uint32 {
	if b.Weight == nil {
		return 1
	}
	return uint32(max(*b.Weight, 0))
}

// Resolve returns the set of the stable name and then one for each region, or
// nothing when there is no balancer. The order of balancers is irrelevant.
func Resolve(hostname string, balancers []Member) []Set {
	if len(balancers) == 0 {
		return nil
	}
	// TTLs differ only while an edit is reaching the regions one by one.
	ttl := balancers[0].TTL
	for _, b := range balancers {
		ttl = min(ttl, b.TTL)
	}
	stable := Static(hostname, ttl, addresses(balancers))
	answered := answered(balancers)
	if stable.Unhealthy = len(answered) == 0; stable.Unhealthy {
		answered = balancers
	}
	regions := regions(balancers, answered)
	if !stable.Unhealthy {
		stable.Shares = shares(regions)
	}
	// While an edit reaches the regions one by one, some have no coordinates yet, and would get no clients.
	if len(regions) <= MaxSteered && !slices.ContainsFunc(balancers, func(b Member) bool { return !b.Nearest }) {
		stable.Regions = regions
	}
	sets := []Set{stable}
	for _, region := range byRegion(balancers) {
		name := label(region[0].Region) + "." + label(region[0].Provider) + "." + hostname
		if len(name) <= validation.DNS1123SubdomainMaxLength {
			sets = append(sets, Static(name, ttl, addresses(region)))
		}
	}
	return sets
}

// active returns the healthy balancers of the best drain rank and priority, without those of
// weight 0 unless no other is left.
func active(balancers []Member) []Member {
	var best []Member
	for _, b := range balancers {
		switch {
		case !b.healthy():
		case len(best) == 0 || b.compare(best[0]) < 0:
			best = []Member{b}
		case b.compare(best[0]) == 0:
			best = append(best, b)
		}
	}
	if !slices.ContainsFunc(best, func(b Member) bool { return b.weight() > 0 }) {
		return best
	}
	return slices.DeleteFunc(best, func(b Member) bool { return b.weight() == 0 })
}

// answered returns the active balancers, with the addresses that are answered.
func answered(balancers []Member) []Member {
	alive := withoutDeadAddresses(active(balancers))
	if len(WithholdingAAAA(balancers)) > 0 {
		for i := range alive {
			alive[i].Addresses = slices.DeleteFunc(alive[i].Addresses, func(a Address) bool { return a.Addr.Is6() })
		}
	}
	return alive
}

// WithholdingAAAA returns the regions for whose lack of IPv6 the others' AAAA records are withheld. An IPv6 address
// that fails its probes is no such lack: that would cut IPv6-only clients off from the healthy regions.
func WithholdingAAAA(balancers []Member) (lacking []string) {
	if slices.ContainsFunc(balancers, func(b Member) bool { return !b.AAAAFromAll }) {
		return nil
	}
	all := byRegion(active(balancers))
	for _, region := range all {
		if !slices.ContainsFunc(addresses(region), netip.Addr.Is6) {
			lacking = append(lacking, region[0].region())
		}
	}
	if len(lacking) == len(all) {
		return nil
	}
	return lacking
}

// regions returns each region of the balancers, with the weight and addresses of those that are answered.
func regions(balancers, answered []Member) (all []Region) {
	weighted := slices.ContainsFunc(answered, func(b Member) bool { return b.Weight != nil })
	for _, generations := range byRegion(balancers) {
		first := generations[0]
		r := Region{Name: first.region(), At: first.At}
		own := slices.DeleteFunc(slices.Clone(answered), func(b Member) bool {
			return b.Provider != first.Provider || b.Region != first.Region
		})
		for _, b := range own {
			// Two generations of a balancer in one region share the region's weight.
			if weighted {
				r.Weight = max(r.Weight, b.weight(), 1)
			}
		}
		r.Addrs = addresses(own)
		all = append(all, r)
	}
	return all
}

// withoutDeadAddresses drops the addresses that are down from otherwise healthy balancers. If all addresses of a family
// are down they are kept, since the prober's own network is then the likely cause.
func withoutDeadAddresses(balancers []Member) []Member {
	aliveByIs4 := map[bool]bool{}
	for _, b := range balancers {
		for _, a := range b.Addresses {
			if a.Health != Down {
				aliveByIs4[a.Addr.Is4()] = true
			}
		}
	}
	out := slices.Clone(balancers)
	for i, b := range out {
		out[i].Addresses = slices.DeleteFunc(slices.Clone(b.Addresses), func(a Address) bool {
			return a.Health == Down && aliveByIs4[a.Addr.Is4()]
		})
	}
	return out
}

func addresses(balancers []Member) []netip.Addr {
	var addrs []netip.Addr
	for _, b := range balancers {
		for _, a := range b.Addresses {
			addrs = append(addrs, a.Addr)
		}
	}
	return sorted(addrs)
}

func byRegion(balancers []Member) [][]Member {
	groups := map[string][]Member{}
	for _, b := range balancers {
		groups[b.region()] = append(groups[b.region()], b)
	}
	var out [][]Member
	for _, key := range slices.Sorted(maps.Keys(groups)) {
		out = append(out, groups[key])
	}
	return out
}

// IsLabel reports whether s is one label of a host name, in lower case.
func IsLabel(s string) bool {
	return s != "" && len(s) <= validation.DNS1123LabelMaxLength && hyphenate(s) == s
}

func hyphenate(s string) string {
	return strings.Trim(strings.Map(func(r rune) rune {
		if r >= 'a' && r <= 'z' || r >= '0' && r <= '9' {
			return r
		}
		return '-'
	}, s), "-")
}

// label turns a region or provider into one DNS label. A name that is not one
// already gets a hash, so that rack.1 and rack_1 stay apart.
func label(s string) string {
	if IsLabel(s) {
		return s
	}
	clean, sum := hyphenate(s), sha256.Sum256([]byte(s))
	return strings.TrimPrefix(clean[:min(len(clean), 50)]+"-"+hex.EncodeToString(sum[:4]), "-")
}
