package records

import (
	"fmt"
	"slices"
	"testing"

	"github.com/spanlb/spanlb/dnsname/internal/geo"
)

// On the equator, a degree is 111 km.
func east(degrees float64) geo.Client { return geo.Client{At: geo.At(0, degrees)} }

func (b Member) fair() Member              { b.AAAAFromAll = true; return b }
func (b Member) steered() Member           { b.Nearest = true; return b.fair() }
func (b Member) at(degrees float64) Member { b.At = east(degrees).At; return b.steered() }

func TestNearest(t *testing.T) {
	a, b, c := in("a", "192.0.2.1").at(10), in("b", "192.0.2.2").at(14.4), in("c", "192.0.2.3").at(14.6)
	site := in("site", "192.0.2.4").steered()
	for name, tc := range map[string]struct {
		balancers []Member
		client    geo.Client
		want      string
		// whyNot is why the first balancer is left out.
		whyNot string
	}{
		"the nearest, and one 489 km farther, but not one 511 km farther": {
			[]Member{c, a, b}, east(0), "[{1 [192.0.2.1 192.0.2.2]}]", "another region is more than 500 km nearer"},
		"an unplaced client gets all": {
			[]Member{a, c, site}, geo.Client{}, "[{1 [192.0.2.1 192.0.2.3 192.0.2.4]}]", ""},
		"weights apply among the near": {
			[]Member{a.weighing(3), b.weighing(1), c.weighing(9)}, east(0), "[{3 [192.0.2.1]} {1 [192.0.2.2]}]", ""},
		"health comes first": {[]Member{a.noTargets(), c}, east(0), "[{1 [192.0.2.3]}]", "it has no healthy target"},
		"so do probes": {
			[]Member{in("a", "-192.0.2.1").at(10), c}, east(0), "[{1 [192.0.2.3]}]", "it fails its probes"},
		"and drains": {
			[]Member{a.drained(), c}, east(0), "[{1 [192.0.2.3]}]", "it is drained, or its last node is leaving"},
		"then priority": {[]Member{a.standby(1), c}, east(0), "[{1 [192.0.2.3]}]",
			"it has priority 1, and a region of priority 0 is healthy"},
		"and weight 0":    {[]Member{a.weighing(0), c.weighing(1)}, east(0), "[{1 [192.0.2.3]}]", "its weight is 0"},
		"none is healthy": {[]Member{a.noTargets(), c.noTargets()}, east(0), "[{1 [192.0.2.1 192.0.2.3]}]", ""},
		"no coordinates":  {[]Member{site, c}, east(0), "[{1 [192.0.2.3]}]", "it has no coordinates"},
		"only a region without coordinates is left": {[]Member{site, c.noTargets()}, east(0), "[{1 [192.0.2.4]}]", ""},
		"a mapped range gets its region alone": {[]Member{b, c}, geo.Client{Region: "hetzner/c"},
			"[{1 [192.0.2.3]}]", "the client's range is mapped to hetzner/c"},
		"or else the nearest to it, by the Service's own coordinates": {
			[]Member{c, b.noTargets().at(0), a}, geo.Client{Region: "hetzner/b", At: c.At}, "[{1 [192.0.2.1]}]",
			"another region is more than 500 km nearer"},
		"an edit that has reached only some regions steers nobody": {
			[]Member{c, in("a", "192.0.2.1")}, east(0), "[{1 [192.0.2.1 192.0.2.3]}]", ""},
	} {
		t.Run(name, func(t *testing.T) {
			set := Resolve(host, tc.balancers)[0]
			answers := set.Answers(tc.client, true)
			if got := fmt.Sprint(answers); got != tc.want {
				t.Errorf("got %s, want %s", got, tc.want)
			}
			var whyNot string
			if tc.balancers[0].Chance(answers) == 0 {
				whyNot = set.WhyNot(tc.balancers[0], tc.balancers, tc.client)
			}
			if whyNot != tc.whyNot {
				t.Errorf("left out because %q, want %q", whyNot, tc.whyNot)
			}
		})
	}
}

func TestTooManyRegionsAreNotSteered(t *testing.T) {
	var all []Member
	for i := range MaxSteered + 1 {
		all = append(all, in(fmt.Sprintf("r%02d", i), fmt.Sprint("192.0.2.", i)).at(float64(5*i)))
	}
	for n, want := range map[int]int{MaxSteered: 1, MaxSteered + 1: MaxSteered + 1} {
		if got := Resolve(host, all[:n])[0].Answers(east(5*(MaxSteered-1)), true); len(got[0].Addrs) != want {
			t.Errorf("%d regions: got %v", n, got)
		}
	}
}

func TestAAAAComesFromAllRegionsOrNone(t *testing.T) {
	v4, dual := in("a", "+192.0.2.1").weighing(99), in("b", "+192.0.2.2", "+2001:db8::2").weighing(1)
	for name, tc := range map[string]struct {
		balancers []Member
		want      string
	}{
		"one region lacks IPv6": {[]Member{v4.fair(), dual.fair()}, "[] [hetzner/a]"},
		"the user keeps AAAA":   {[]Member{v4, dual}, "[{1 [2001:db8::2]}] []"},
		"no region has IPv6":    {[]Member{v4.fair()}, "[] []"},
		"it is only a standby":  {[]Member{v4.fair().standby(1), dual.fair()}, "[{1 [2001:db8::2]}] []"},
		"its weight is 0":       {[]Member{v4.fair().weighing(0), dual.fair()}, "[{1 [2001:db8::2]}] []"},
		"its IPv6 fails the probe": {
			[]Member{in("a", "+192.0.2.1", "-2001:db8::1").fair(), dual.fair()}, "[{1 [2001:db8::2]}] []"},
	} {
		set := Resolve(host, tc.balancers)[0]
		if got := fmt.Sprint(set.Answers(geo.Client{}, false), WithholdingAAAA(tc.balancers)); got != tc.want {
			t.Errorf("%s: got %s, want %s", name, got, tc.want)
		}
		if all := addresses(tc.balancers); !slices.Equal(set.Published, all) {
			t.Errorf("%s: draining would look for %v, want %v", name, set.Published, all)
		}
	}
}
