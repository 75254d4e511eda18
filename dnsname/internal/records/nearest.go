package records

import (
	"math"
	"net/netip"
	"slices"

	"k8s.io/apimachinery/pkg/util/validation"

	"github.com/spanlb/spanlb/dnsname/internal/geo"
)

const (
	// band is how many km farther than the nearest region another may be, and still be answered.
	band = 500
	// MaxSteered is the most regions that clients are steered between: the bits of a Choice.
	MaxSteered = 64
)

// Region is one region's part in a name's answers.
type Region struct {
	// Name is provider/region.
	Name string
	At   geo.Point
	// Weight is 0 if the Service has no weights.
	Weight uint32
	// Addrs is sorted. It is empty if health, a drain, priority or a weight of 0 leave the region out.
	Addrs []netip.Addr
}

func (r Region) equal(o Region) bool {
	return r.Name == o.Name && r.At == o.At && r.Weight == o.Weight && slices.Equal(r.Addrs, o.Addrs)
}

func (r *Region) has(is4 bool) bool {
	return len(r.Addrs) > 0 && (r.Addrs[0].Is4() == is4 || r.Addrs[len(r.Addrs)-1].Is4() == is4)
}

// Choice has a bit for each of a set's Regions that a client gets. Zero is the choice of a client that is not steered.
type Choice uint64

// Near chooses among the regions that have addresses of one family.
func (s *Set) Near(client geo.Client, is4 bool) (near Choice) {
	if s.Unhealthy {
		return 0
	}
	if i := s.index(client.Region); i >= 0 && s.Regions[i].has(is4) {
		return 1 << i
	}
	var distances [MaxSteered]float64
	from, nearest := s.position(client), math.Inf(1)
	for i := range s.Regions {
		if distances[i] = math.Inf(1); s.Regions[i].has(is4) {
			distances[i] = from.Distance(s.Regions[i].At)
		}
		nearest = min(nearest, distances[i])
	}
	for i, d := range distances[:len(s.Regions)] {
		if d <= nearest+band && !math.IsInf(d, 1) {
			near |= 1 << i
		}
	}
	return near
}

// position prefers the Service's own coordinates for a region that the client is mapped to, as a CloudAccount may have
// set them.
func (s *Set) position(client geo.Client) geo.Point {
	if i := s.index(client.Region); i >= 0 && s.Regions[i].At.Known() {
		return s.Regions[i].At
	}
	return client.At
}

func (s *Set) index(region string) int {
	if region == "" {
		return -1
	}
	return slices.IndexFunc(s.Regions, func(r Region) bool { return r.Name == region })
}

// Among returns the possible answers for a choice.
func (s *Set) Among(near Choice) []Share {
	if near == 0 {
		return s.Shares
	}
	var chosen []Region
	for i, r := range s.Regions {
		if near&(1<<i) != 0 {
			chosen = append(chosen, r)
		}
	}
	return shares(chosen)
}

// Witness returns the name that lists, at Route 53, the addresses that a steered name has for any client. It is empty
// if it would be too long.
func Witness(hostname string) string {
	if name := "all." + hostname; len(name) <= validation.DNS1123SubdomainMaxLength {
		return name
	}
	return ""
}

// shares gives each region an answer of its own if there are weights, and one answer for all if not.
func shares(regions []Region) (weighted []Share) {
	var all []netip.Addr
	for _, r := range regions {
		if all = append(all, r.Addrs...); r.Weight > 0 {
			weighted = append(weighted, Share{Weight: r.Weight, Addrs: r.Addrs})
		}
	}
	if weighted != nil {
		return weighted
	}
	return []Share{{Weight: 1, Addrs: sorted(all)}}
}
