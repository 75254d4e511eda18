package dnsname

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"math"
	"net/netip"
	"slices"

	"github.com/spanlb/spanlb/dnsname/internal/catalog"
	"github.com/spanlb/spanlb/dnsname/internal/geo"
	"github.com/spanlb/spanlb/dnsname/internal/probe"
	"github.com/spanlb/spanlb/dnsname/internal/records"
	"github.com/spanlb/spanlb/regions"
	"github.com/spanlb/spanlb/regions/v1alpha1"
)

// Explanation is what spanlb's server answers one client for one Service.
type Explanation struct {
	// Place is the region or the coordinates that the client is placed at, or empty.
	Place string
	// Steered is set if the answers depend on the client's place, and Unhealthy if no region is healthy.
	Steered, Unhealthy bool
	// A and AAAA are the possible answers. Each query gets one of them.
	A, AAAA []Answer
	// Parts has an entry for each balancer that is published.
	Parts map[*v1alpha1.RegionalBalancer]Part
	// WithholdingAAAA is as the function of that name.
	WithholdingAAAA []string
}

// Answer is a set of addresses, and the share of the queries that get it, from 0 to 1.
type Answer struct {
	Addresses []netip.Addr
	Share     float64
}

// Part is one balancer's part in the answers.
type Part struct {
	// IPv4 and DualStack are its shares of the clients that have only IPv4, and of those that prefer IPv6.
	IPv4, DualStack float64
	// Distance from the client in km. It is infinite if that is not known.
	Distance float64
	// LeftOut says why both shares are 0.
	LeftOut string
}

// Explain works out the answers for one Service's balancers, as a server with the Config would. It reads GeoDB, and
// probes the addresses from this machine. client may be the zero Addr.
func Explain(
	ctx context.Context, c Config, balancers []*v1alpha1.RegionalBalancer, client netip.Addr,
) (*Explanation, error) {
	var at geo.Client
	if locator := newLocator(c.ClientRanges); client.IsValid() {
		if c.GeoDB != "" {
			if _, err := geoSource(locator).Open(c.GeoDB); err != nil {
				return nil, fmt.Errorf("--dns-geo-db: %w", err)
			}
		}
		at, _ = locator.Locate(client.Unmap())
	}
	members := catalog.Members(balancers, c.InCluster, func(t probe.Target) records.Health {
		ranges := probe.Ranges{Public: c.ProbePublic, Others: c.ProbeRanges}
		return probe.Once(ctx, ranges, cmp.Or(c.ProbeInterval, DefaultProbeInterval), t)
	})
	return explain(members, at), ctx.Err()
}

// ExplainWith is Explain for a client that cannot be placed, with verdicts as from [Publisher.Verdicts] in place of
// probes. It does no I/O.
func ExplainWith(balancers []*v1alpha1.RegionalBalancer, verdicts map[netip.Addr]bool) *Explanation {
	members := catalog.Members(balancers, false, nil)
	for _, m := range members {
		for i, a := range m.Addresses {
			if passes, probed := verdicts[a.Addr]; passes {
				m.Addresses[i].Health = records.Up
			} else if probed {
				m.Addresses[i].Health = records.Down
			}
		}
	}
	return explain(members, geo.Client{})
}

func explain(members map[*v1alpha1.RegionalBalancer]records.Member, at geo.Client) *Explanation {
	all := slices.Collect(maps.Values(members))
	e := &Explanation{
		Place: at.Region, Parts: map[*v1alpha1.RegionalBalancer]Part{}, WithholdingAAAA: records.WithholdingAAAA(all),
	}
	if at.Region == "" && at.At.Known() {
		latitude, longitude := at.At.Degrees()
		e.Place = regions.Coordinates{Latitude: latitude, Longitude: longitude}.String()
	}
	if len(all) == 0 {
		return e
	}
	set := records.Resolve("", all)[0]
	a, aaaa := set.Answers(at, true), set.Answers(at, false)
	e.Steered, e.Unhealthy, e.A, e.AAAA = len(set.Regions) > 0, set.Unhealthy, answers(a), answers(aaaa)
	if len(aaaa) == 0 {
		aaaa = a
	}
	for rb, m := range members {
		part := Part{IPv4: m.Chance(a), DualStack: m.Chance(aaaa), Distance: math.Round(set.Distance(m, at))}
		if part.IPv4+part.DualStack == 0 {
			part.LeftOut = set.WhyNot(m, all, at)
		}
		e.Parts[rb] = part
	}
	return e
}

func answers(shares []records.Share) (all []Answer) {
	var total float64
	for _, s := range shares {
		total += float64(s.Weight)
	}
	for _, s := range shares {
		all = append(all, Answer{s.Addrs, float64(s.Weight) / total})
	}
	return all
}

// WithholdingAAAA returns the regions, as provider/region, for whose lack of IPv6 a Service's name has no AAAA records.
// It goes by the balancers' status, and probes nothing.
func WithholdingAAAA(balancers []*v1alpha1.RegionalBalancer) []string {
	return records.WithholdingAAAA(slices.Collect(maps.Values(catalog.Members(balancers, false, nil))))
}
