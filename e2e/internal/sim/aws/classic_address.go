package aws

import (
	"log/slog"
	"math/rand/v2"
	"net/netip"
	"slices"
	"strings"

	"github.com/miekg/dns"

	"github.com/spanlb/spanlb/e2e/internal/sim"
	"github.com/spanlb/spanlb/e2e/internal/sim/lists"
)

const (
	classicDomain = "elb.amazonaws.com"
	classicTTL    = 60
	maxRecords    = 8
)

var _ dns.Handler = (*Cloud)(nil)

// updateNodes gives each Classic balancer a node in each of its subnets, and stops the nodes
// that have retired or have lost their subnet or their balancer.
func (c *call) updateNodes() {
	wanted := map[*Interface]bool{}
	for _, lb := range c.ClassicBalancers {
		for _, subnet := range lb.Subnets {
			if !slices.ContainsFunc(c.currentNodes(lb), func(eni *Interface) bool { return eni.Subnet == subnet }) {
				c.addNode(lb, subnet)
			}
		}
		for _, eni := range c.nodesOf(lb) {
			wanted[eni] = slices.Contains(lb.Subnets, eni.Subnet) && !due(eni.Retired, c.now)
			if eni.Regrouped.IsZero() {
				eni.Groups = lb.Groups
			}
		}
	}
	for _, eni := range c.Interfaces {
		if eni.Classic != "" && eni.Gone.IsZero() && !wanted[eni] {
			eni.Gone, c.waiting = c.after(c.cloud.delays.InterfaceDelete), true
		}
	}
}

func (c *call) addNode(lb *ClassicBalancer, subnet string) {
	eni := c.newInterface(existing(c.Subnets, subnet), netip.Addr{}, lb.Groups)
	eni.Description, eni.Classic, eni.DeviceIndex = "ELB "+lb.ID, lb.DNSName, 1
	if !lb.Active {
		eni.Visible = c.after(c.cloud.delays.InterfaceCreate)
	}
	if lb.Scheme == schemeInternal {
		return
	}
	var err error
	if eni.PublicIP, err = c.allocateAddress(eni, sim.IPv4); err != nil {
		slog.Error("The AWS simulator has no address for a balancer", "name", lb.ID, "error", err)
	}
}

// ScaleClassic replaces the nodes of a Classic balancer with perZone new ones in each subnet, as
// AWS does when the load changes. Its name stops leading to the old addresses at once; they
// serve for [Delays.ClassicRetire] longer. It returns the addresses that the name now has.
func (r Region) ScaleClassic(name string, perZone int) []netip.Addr {
	return seed(r, func(c *call) []netip.Addr {
		lb := existing(c.ClassicBalancers, name)
		for _, eni := range c.currentNodes(lb) {
			eni.Retired = c.after(c.cloud.delays.ClassicRetire)
		}
		for _, subnet := range slices.Repeat(lb.Subnets, max(perZone, 1)) {
			c.addNode(lb, subnet)
		}
		return c.classicAddresses(lb)
	})
}

// classicAddresses returns the addresses that a balancer's name leads to. Without cross-zone
// balancing, those are in the zones that have an instance in service; failing that, in the zones
// that have any instance; failing that, in all.
func (r *region) classicAddresses(lb *ClassicBalancer) []netip.Addr {
	nodes := r.currentNodes(lb)
	narrow := func(counts func(classicBackend) bool) {
		backends := lists.Filter(r.classicCheckers[lb].backends, counts)
		if kept := lists.Filter(nodes, func(eni *Interface) bool {
			return slices.ContainsFunc(backends, func(b classicBackend) bool { return b.zone == eni.Zone })
		}); len(kept) > 0 {
			nodes = kept
		}
	}
	if !lb.Attributes.CrossZone && !r.cloud.guesses.ClassicKeepsEmptyZones {
		narrow(func(b classicBackend) bool { return b.Drained.IsZero() })
		narrow(func(b classicBackend) bool { return b.Health == inService })
	}
	return lists.Map(nodes, (*Interface).front)
}

// ServeDNS answers for the names of the Classic balancers of all accounts, as a resolver
// without a cache would. Queries are not logged, and faults do not refuse them.
func (s *Cloud) ServeDNS(w dns.ResponseWriter, req *dns.Msg) {
	reply := new(dns.Msg).SetReply(req)
	reply.RecursionAvailable, reply.Compress = true, true
	if len(req.Question) == 1 && dns.IsSubDomain(classicDomain+".", req.Question[0].Name) {
		s.answer(reply, req.Question[0])
	} else {
		reply.Rcode = dns.RcodeRefused
	}
	_ = w.WriteMsg(reply) // The client may have gone.
}

func (s *Cloud) answer(reply *dns.Msg, q dns.Question) {
	header := func(name string, rrtype uint16) dns.RR_Header {
		return dns.RR_Header{Name: name, Rrtype: rrtype, Class: dns.ClassINET, Ttl: classicTTL}
	}
	var addrs []netip.Addr
	s.eachRegion(func(r *region) {
		for _, lb := range r.ClassicBalancers {
			if lb.Active && strings.EqualFold(lb.DNSName+".", q.Name) {
				addrs = r.classicAddresses(lb)
			}
		}
	})
	if len(addrs) == 0 {
		reply.Rcode = dns.RcodeNameError
	}
	if len(addrs) == 0 || q.Qtype != dns.TypeA {
		const zone = classicDomain + "."
		reply.Ns = []dns.RR{
			&dns.SOA{Hdr: header(zone, dns.TypeSOA), Ns: "ns." + zone, Mbox: "hostmaster." + zone, Minttl: classicTTL},
		}
		return
	}
	for _, i := range rand.Perm(len(addrs))[:min(len(addrs), maxRecords)] {
		reply.Answer = append(reply.Answer, &dns.A{Hdr: header(q.Name, dns.TypeA), A: addrs[i].AsSlice()})
	}
}
