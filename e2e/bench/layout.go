package main

import (
	"fmt"
	"net/netip"
	"slices"

	"github.com/spanlb/spanlb/e2e/internal/rig"
	"github.com/spanlb/spanlb/e2e/internal/sandbox"
	"github.com/spanlb/spanlb/e2e/internal/sim/aws"
	"github.com/spanlb/spanlb/e2e/internal/sim/azure"
	"github.com/spanlb/spanlb/e2e/internal/sim/gcp"
	"github.com/spanlb/spanlb/e2e/internal/sim/hetzner"
	"github.com/spanlb/spanlb/e2e/internal/sim/linode"
	"github.com/spanlb/spanlb/regions"
)

const (
	podsPerRegion = 10
	unlimited     = 10_000_000
	// azureServices is how many Services one Azure region and subscription get. Each takes ten of the
	// security group's 4,000 destinations, and one more during a move, so 400 would not fit.
	azureServices = 200
)

// layout says where the nodes and Pods of the scale case are. Every Service has policy Local and ten
// Pods at each site, each on a node of its own.
type layout struct {
	// sites has the regions that stand for each entry of -scale-regions. Only Azure needs several, and
	// a Service is in one of them.
	sites    [][]regions.Region
	nodes    map[regions.Region]int
	services []rig.Service
}

func newLayout(listed []regions.Region, services, nodes int) (layout, error) {
	l := layout{nodes: map[regions.Region]int{}, services: make([]rig.Service, services)}
	spare := slices.DeleteFunc(regionsOf("azure", azure.Regions()...), func(r regions.Region) bool {
		return slices.Contains(listed, r)
	})
	for _, region := range listed {
		site := []regions.Region{region}
		for region.Provider == "azure" && len(site)*azureServices < services {
			if len(spare) == 0 {
				return l, fmt.Errorf("%d Services need more regions than Azure has: list it less often", services)
			}
			site, spare = append(site, spare[0]), spare[1:]
		}
		for _, each := range site {
			// A Pod needs nodes to move to.
			l.nodes[each] = max(nodes/len(listed)/len(site), 2*podsPerRegion)
		}
		l.sites = append(l.sites, site)
	}
	for i := range l.services {
		s := rig.Service{Name: fmt.Sprint("s", i), Local: true}
		for site := range l.sites {
			for pod := range podsPerRegion {
				s.Pods = append(s.Pods, l.node(site, i, pod))
			}
		}
		l.services[i] = s
	}
	return l, nil
}

func (l layout) region(site, service int) regions.Region {
	return l.sites[site][service*len(l.sites[site])/len(l.services)]
}

// node is that of a Service's nth Pod at a site.
func (l layout) node(site, service, n int) string {
	region := l.region(site, service)
	return rig.NodeName(region, (service*podsPerRegion+n)%l.nodes[region])
}

func (l layout) balancers() int { return len(l.services) * len(l.sites) }

func (l layout) options() rig.Options {
	return rig.Options{Regions: slices.Concat(l.sites...), NodesIn: l.nodes, Clouds: raisedLimits()}
}

// raisedLimits lifts the rate limits and the quotas of accounts. The limits of one balancer, security
// group or interface stay. Only Hetzner takes time over a write.
func raisedLimits() sandbox.CloudOptions {
	limits := aws.DefaultLimits()
	limits.Rates = nil
	limits.LoadBalancers, limits.TargetGroups, limits.SecurityGroups = unlimited, unlimited, unlimited
	return sandbox.CloudOptions{
		Hetzner: hetzner.Options{Quota: unlimited, RateLimit: unlimited},
		Linode:  linode.Options{Limits: linode.Limits{Requests: unlimited, Listings: unlimited}},
		AWS:     aws.Options{Limits: &limits, Delays: &aws.Delays{}},
		GCP:     gcp.Options{Limits: gcp.RaisedLimits(unlimited), OperationTime: -1, HealthDelay: -1},
		Azure:   azure.Options{Limits: azure.NoRateLimits(), OperationDelay: 1, HealthDelay: 1},
	}
}

// widenSubnets gives the AWS nodes' subnet a /19, since each node and each NLB takes an address.
func (l layout) widenSubnets(cloud *aws.Cloud) {
	for region := range l.nodes {
		if region.Provider != "aws" {
			continue
		}
		there := cloud.Region(region.Name)
		id := there.Network().Public[region.Name+"a"]
		there.Edit(func(s *aws.State) {
			i := slices.IndexFunc(s.Subnets, func(subnet *aws.Subnet) bool { return subnet.ID == id })
			s.Subnets[i].CIDR = netip.MustParsePrefix("172.31.96.0/19")
		})
	}
}
