package records

import (
	"fmt"
	"math"
	"net/netip"
	"slices"

	"github.com/spanlb/spanlb/dnsname/internal/geo"
)

// Answers returns the answers of one family that a client may get.
func (s Set) Answers(client geo.Client, is4 bool) (answers []Share) {
	for _, share := range s.Among(s.Near(client, is4)) {
		share.Addrs = slices.DeleteFunc(slices.Clone(share.Addrs), func(a netip.Addr) bool { return a.Is4() != is4 })
		if len(share.Addrs) > 0 {
			answers = append(answers, share)
		}
	}
	return answers
}

// Chance returns how likely a client that takes the first record of one of the answers is to reach the balancer.
func (b Member) Chance(answers []Share) float64 {
	var hits, total float64
	for _, answer := range answers {
		total += float64(answer.Weight)
		for _, a := range b.Addresses {
			if slices.Contains(answer.Addrs, a.Addr) {
				hits += float64(answer.Weight) / float64(len(answer.Addrs))
			}
		}
	}
	return hits / max(total, 1)
}

// Distance returns how many km a balancer is from a client. It is infinite if either cannot be placed.
func (s *Set) Distance(b Member, client geo.Client) float64 { return s.position(client).Distance(b.At) }

// WhyNot says why b, one of the balancers that the set was resolved from, is in none of a client's answers.
func (s *Set) WhyNot(b Member, balancers []Member, client geo.Client) string {
	best := active(balancers)[0]
	switch mapped := s.index(client.Region); {
	case !b.Serving:
		return "it has no healthy target"
	case !b.healthy():
		return "it fails its probes"
	case b.DrainRank > best.DrainRank:
		return "it is drained, or its last node is leaving"
	case b.Priority > best.Priority:
		return fmt.Sprintf("it has priority %d, and a region of priority %d is healthy", b.Priority, best.Priority)
	case b.weight() == 0 && best.weight() > 0:
		return "its weight is 0"
	case !Overlap(s.Flat(), addresses([]Member{b})):
		return "its addresses fail their probes, or are withheld"
	case mapped >= 0 && len(s.Regions[mapped].Addrs) > 0:
		return "the client's range is mapped to " + client.Region
	case math.IsInf(s.Distance(b, client), 1):
		return "it has no coordinates"
	}
	return fmt.Sprintf("another region is more than %d km nearer", band)
}
