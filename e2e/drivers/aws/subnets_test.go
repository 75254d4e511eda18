package aws

import (
	"fmt"
	"net/netip"
	"testing"

	awssim "github.com/spanlb/spanlb/e2e/internal/sim/aws"
	"github.com/spanlb/spanlb/providers"
)

// vpc is a VPC with nothing in it.
type vpc struct {
	w  *world
	id string
	n  int
}

func (w *world) vpc() *vpc {
	return &vpc{w: w, id: w.region.AddVPC(netip.MustParsePrefix("10.9.0.0/16"), netip.Prefix{})}
}

func (v *vpc) subnet(zone string, public bool, occupied int, tags awssim.Tags) string {
	v.n++
	return v.w.region.AddSubnet(awssim.Subnet{
		Resource: awssim.Resource{Tags: tags}, VPC: v.id, Zone: zone, Occupied: occupied,
		CIDR: netip.MustParsePrefix(fmt.Sprintf("10.9.%d.0/24", v.n)),
	}, public)
}

func (v *vpc) use(subnets ...string) {
	v.w.account.Regions = map[string]providers.RegionSettings{
		ireland: {Network: v.id, Subnets: subnets, Options: v.w.account.Options},
	}
	v.w.restart()
}

func TestDiscoveryByTag(t *testing.T) {
	w := newWorld(t)
	v := w.vpc()
	const role = "kubernetes.io/role/elb"
	v.subnet(zoneA, true, 0, nil)
	v.subnet(zoneA, true, 0, awssim.Tags{role: "1"})
	ours := v.subnet(zoneA, true, 0, awssim.Tags{role: "1", "kubernetes.io/cluster/" + cluster: "shared"})
	v.subnet(zoneB, true, 0, awssim.Tags{role: "1", "kubernetes.io/cluster/other": "owned"})
	v.subnet(zoneB, true, 245, awssim.Tags{role: "1"})
	lowest := v.subnet(zoneB, true, 0, awssim.Tags{role: ""})
	v.subnet(zoneB, true, 0, awssim.Tags{role: "1"})
	v.subnet(zoneC, true, 0, awssim.Tags{role: "0"})
	v.use()
	spec := w.web()
	w.warned(w.settle(spec), "skipped a", "not in the balancer's VPC")
	equal(t, "subnets", w.subnets(spec), []string{ours, lowest})
}

func TestDiscoveryByRoute(t *testing.T) {
	w := newWorld(t)
	v := w.vpc()
	private := v.subnet(zoneA, false, 0, nil)
	v.use()
	public, internal := service("public"), service("internal")
	internal.Internal = true
	w.refused(public, "SubnetUnavailable", "kubernetes.io/role/elb=1")
	w.noWrites()

	routed := v.subnet(zoneA, true, 0, nil)
	w.settle(public)
	w.settle(internal)
	equal(t, "subnets", [][]string{w.subnets(public), w.subnets(internal)}, [][]string{{routed}, {private}})
}

func TestTheAccountsNetworkAndSubnets(t *testing.T) {
	w := newWorld(t)
	v := w.vpc()
	v.subnet(zoneA, true, 0, awssim.Tags{"kubernetes.io/role/elb": "1"})
	edge, inner := v.subnet(zoneB, true, 0, awssim.Tags{"Name": "edge"}), v.subnet(zoneB, false, 0, nil)
	w.do("CreateTags", "ResourceId.1="+v.id, "Tag.1.Key=Name", "Tag.1.Value=prod")
	v.id = "prod"
	v.use("edge", inner)
	spec := service("web")
	w.settle(spec)
	equal(t, "subnets", w.subnets(spec), []string{edge})

	// A Service cannot leave the account's network.
	outside := service("outside")
	w.annotate(outside, "subnets="+w.net.Public[zoneA])
	w.refused(outside, "SubnetUnavailable", "neither in the balancer's VPC")

	v.use("egde")
	w.refused(service("other"), providers.ReasonInvalidAccount, `"egde"`)
}

func TestTheVPCIsWhereTheNodesAre(t *testing.T) {
	w := newWorld(t)
	v := w.vpc()
	subnet := v.subnet(zoneA, true, 0, awssim.Tags{"kubernetes.io/role/elb": "1"})
	w.refused(service("no-nodes"), "SubnetUnavailable", "regions."+ireland+".network")

	spec := w.web()
	must(w.region.AddServer(w.servers["a"], subnet))(t)
	w.restart()
	w.serve(spec)
	equal(t, "subnets", w.subnets(spec), []string{subnet})
}
