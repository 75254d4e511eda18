package linode_test

import (
	"net/netip"
	"testing"

	"github.com/linode/linodego/v2"

	"github.com/spanlb/spanlb/e2e/internal/sim/linode"
)

func TestReservedAddress(t *testing.T) {
	f, ctx := start(t, linode.Options{Limits: linode.Limits{ReservedIPs: 2}}), t.Context()
	addr := must(f.api.ReserveIPAddress(ctx, linodego.ReserveIPOptions{Region: region})).Address
	elsewhere := f.cloud.ReserveIP("us-east").String()
	refused(t, errOf(f.api.ReserveIPAddress(ctx, linodego.ReserveIPOptions{Region: region})), 400,
		"Additional Reserved")
	create := func(ip string) (*linodego.NodeBalancer, error) {
		return f.api.CreateNodeBalancer(ctx, createOptions{Region: region, IPv4: &ip})
	}
	nb := must(create(addr))
	equal(t, "holder", must(f.api.GetIPAddress(ctx, addr)).AssignedEntity.ID, nb.ID)
	refused(t, errOf(create(addr)), 400, "already assigned")
	refused(t, errOf(create(elsewhere)), 400, "another region")
	refused(t, errOf(create(f.a.PublicIPv4.String())), 400, "IPv4 address is not reserved")
	refused(t, errOf(create("192.0.2.1")), 400, "Invalid IPv4 address")

	check(f.api.DeleteNodeBalancer(ctx, nb.ID))
	equal(t, "holder after the delete", must(f.api.GetReservedIPAddress(ctx, addr)).AssignedEntity, nil)
	nb = must(create(addr))
	check(f.api.DeleteReservedIPAddress(ctx, addr))
	equal(t, "address once released", *must(f.api.GetNodeBalancer(ctx, nb.ID)).IPv4, addr)
	check(f.api.DeleteNodeBalancer(ctx, nb.ID))
	refused(t, errOf(create(addr)), 400, "Invalid IPv4 address")
}

func TestVPCBackends(t *testing.T) {
	f, ctx := start(t, linode.Options{}), t.Context()
	vpcID, subnetID := f.cloud.AddVPC(region, "cluster", "default", "10.0.0.0/16")
	f.Backend(f.a, nodePort)
	addr := f.cloud.JoinSubnet("node-a", subnetID)
	equal(t, "listed address", *must(f.api.ListVPCIPAddresses(ctx, vpcID, nil))[0].Address, "10.0.0.2")

	options := web(f.a)
	options.VPCs = []vpcOptions{{SubnetID: subnetID}}
	refused(t, errOf(f.api.CreateNodeBalancer(ctx, options)), 400, "backend_connectivity, vpc")
	options.Configs[0].Nodes[0] = backendAt(addr)
	options.Configs[0].Nodes[0].SubnetID = subnetID
	nb := f.create(options)
	f.WaitReply(front(nb), "node-a")

	config := must(f.api.GetNodeBalancerVPCConfig(ctx, nb.ID, f.nodes(nb)[0].VPCConfigID))
	equal(t, "range beside the instance", config.IPv4Range, "10.0.0.4/30")
	equal(t, "ranges in use", must(f.api.GetVPC(ctx, vpcID)).Subnets[0].Nodebalancers,
		[]linodego.VPCSubnetNodebalancers{{ID: nb.ID, Ipv4Range: "10.0.0.4/30"}})
	refused(t, f.api.DeleteVPC(ctx, vpcID), 400, "cannot be deleted")
}

func TestVPCRanges(t *testing.T) {
	f, ctx := start(t, linode.Options{}), t.Context()
	vpc := must(f.api.CreateVPC(ctx, linodego.VPCCreateOptions{Label: "cluster", Region: region}))
	subnet := must(f.api.CreateVPCSubnet(ctx,
		linodego.VPCSubnetCreateOptions{Label: "default", IPv4: "10.0.0.0/16"}, vpc.ID))
	create := func(cidr string, auto bool) (*linodego.NodeBalancer, error) {
		return f.api.CreateNodeBalancer(ctx, createOptions{
			Region: region, VPCs: []vpcOptions{{SubnetID: subnet.ID, IPv4Range: cidr, IPv4RangeAutoAssign: auto}},
		})
	}
	first, second := must(create("10.0.9.0/30", false)), must(create("10.0.9.0/29", true))
	equal(t, "carved range", must(f.api.ListNodeBalancerVPCConfigs(ctx, second.ID, nil))[0].IPv4Range, "10.0.9.4/30")
	refused(t, errOf(create("10.0.9.0/29", true)), 400, "No free /30")
	for cidr, want := range map[string]string{
		"10.0.9.0/30": "Overlaps", "10.0.8.0/31": "/30 or larger", "10.1.0.0/30": "within the subnet",
		"10.0.0.0/8": "within the subnet", "10.0.8.1/30": "CIDR",
	} {
		refused(t, errOf(create(cidr, false)), 400, want)
	}
	refused(t, errOf(f.api.CreateNodeBalancer(ctx,
		createOptions{Region: "us-sea", VPCs: []vpcOptions{{SubnetID: subnet.ID}}})), 400, "region")
	check(f.api.DeleteNodeBalancer(ctx, first.ID))
	must(create("10.0.9.0/30", false))
}

func TestServersBecomeInstances(t *testing.T) {
	f, ctx := start(t, linode.Options{}), t.Context()
	ips := must(f.api.GetInstanceIPAddresses(ctx, 1001))
	equal(t, "addresses", []string{ips.IPv4.Public[0].Address, ips.IPv6.SLAAC.Address, ips.IPv4.Private[0].Address},
		[]string{f.a.PublicIPv4.String(), f.a.PublicIPv6.String(), f.a.PrivateIPv4.String()})

	equal(t, "holder", ips.IPv4.Public[0].AssignedEntity.ID, 1001)

	f.b.PrivateIPv4 = netip.Addr{}
	check(f.cloud.AddServer(f.b))
	equal(t, "addresses without a private one", len(must(f.api.GetInstance(ctx, 1002)).IPv4), 1)

	k3s := f.NewServer("linode", "node-c", region)
	k3s.ProviderID, k3s.PrivateIPv4 = "k3s://node-c", netip.MustParseAddr("100.64.0.3")
	check(f.cloud.AddServer(k3s))
	f.Backend(k3s, nodePort)
	found := must(f.api.ListInstances(ctx, &linodego.ListOptions{Filter: `{"label":"node-c"}`}))
	k3s.PrivateIPv4 = netip.MustParseAddr(found[0].IPv4[1].String())
	f.WaitReply(front(f.create(web(k3s))), "node-c")

	twin := f.a
	twin.Name = "twin"
	equal(t, "id taken twice", f.cloud.AddServer(twin) == nil, false)
	equal(t, "unknown region taken", f.cloud.AddServer(f.NewServer("linode", "node-d", "nbg1")) == nil, false)
}

func TestCatalog(t *testing.T) {
	f, ctx := start(t, linode.Options{NoPremium: []string{"us-east"}}), t.Context()
	types := must(f.api.ListNodeBalancerTypes(ctx, nil))
	monthly := []float64{types[0].Price.Monthly, types[1].Price.Monthly, types[0].RegionPrices[0].Monthly}
	equal(t, "monthly prices", monthly, []float64{10, 150, 12})
	equal(t, "capabilities", must(f.api.GetRegion(ctx, "us-east")).Capabilities,
		[]string{"Linodes", "NodeBalancers", "Cloud Firewall"})
	refused(t, errOf(f.api.GetRegion(ctx, "nbg1")), 404, "Not found")
}
