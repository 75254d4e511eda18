package azure

import (
	"cmp"
	"fmt"
	"net/netip"
	"path"
	"slices"
	"strings"

	"github.com/spanlb/spanlb/e2e/internal/sim/lists"
)

// Edit changes the state directly, as a person might: nothing is validated or logged, and
// traffic follows at once. What changes gets a new ETag and the defaults that it lacks; a
// resource with no id goes into [ResourceGroup]. change must not call the cloud or keep a
// pointer into the state.
func (c *Cloud) Edit(change func(*State)) {
	defer c.base.Lock()()
	before, known := map[string]string{}, c.state.leavable()
	for id, rec := range c.records {
		before[id] = encode(rec.current)
	}
	change(c.state)

	var changed []resource
	for _, res := range c.state.all() {
		m := res.meta()
		m.ID = cmp.Or(m.ID, ID(ResourceGroup, res.kind(), m.Name))
		m.Name = path.Base(m.ID)
		if encode(res) != before[key(m.ID)] {
			group, _, _ := strings.Cut(m.ID, "/providers/")
			c.state.addGroup(group)
			(&checker{Cloud: c}).run(res)
			c.stamp(res, succeeded)
			changed = append(changed, res)
		}
		c.records[key(m.ID)].current = res
		delete(before, key(m.ID))
	}
	for id := range before {
		c.forget(c.records[id].current)
	}
	for _, res := range changed {
		c.activate(res)
	}
	c.link(c.state)
	for id := range c.state.leavable() {
		c.seeded[id] = c.seeded[id] || !known[id]
	}
	for _, in := range regions {
		c.applyRegion(in.name)
	}
}

// DefaultNetwork returns the id of the virtual network that a region starts with.
func DefaultNetwork(region string) string {
	return ID(ResourceGroup, "virtualNetworks", "sandbox-"+region)
}

// DefaultSubnet returns the id of the subnet of [DefaultNetwork].
func DefaultSubnet(region string) string { return DefaultNetwork(region) + "/subnets/nodes" }

// DefaultSecurityGroup returns the id of the group on [DefaultSubnet].
func DefaultSecurityGroup(region string) string {
	return ID(ResourceGroup, "networkSecurityGroups", "sandbox-"+region)
}

func addDefaultNetworks(s *State) {
	for _, in := range regions {
		s.addDefaultNetwork(Subscription, in.name)
	}
}

func (s *State) addDefaultNetwork(subscription, region string) {
	there := strings.NewReplacer(Subscription, subscription).Replace
	group := &SecurityGroup{Resource: newResource(there(DefaultSecurityGroup(region)), region)}
	s.SecurityGroups = append(s.SecurityGroups, group)
	s.addSubnet(region, there(DefaultSubnet(region)), "10.0.0.0/16", "2001:db8:ffff::/48").SecurityGroup.ID = group.ID
}

// AddSubscription adds a subscription that has the default network in one region, and a client for it.
// The client's id is the subscription's, and its secret is [ClientSecret].
func (c *Cloud) AddSubscription(id, region string) {
	c.AddClient(Client{ID: id, Secret: ClientSecret, Subscription: id})
	c.Edit(func(s *State) { s.addDefaultNetwork(id, region) })
}

func newResource(id, region string) Resource { return Resource{Meta: Meta{ID: id}, Location: region} }

// AddResourceGroup adds an empty resource group to [Subscription].
func (c *Cloud) AddResourceGroup(name string) {
	defer c.base.Lock()()
	c.state.addGroup(groupID(Subscription, name))
}

// AddSubnet adds a subnet with no security group, and its network in [ResourceGroup] if
// none has that name. It returns the subnet's id. Servers that are added later join it if
// it holds their address.
func (c *Cloud) AddSubnet(region, network, name string, ranges ...string) string {
	id := ID(ResourceGroup, "virtualNetworks", network, "subnets", name)
	c.Edit(func(s *State) { s.addSubnet(region, id, ranges...) })
	return id
}

func (s *State) addSubnet(region, id string, ranges ...string) *Subnet {
	network := cmp.Or(Find(s.Networks, parentID(id)), &Network{Resource: newResource(parentID(id), region)})
	subnet := &Subnet{Meta{Name: path.Base(id)}, SubnetProperties{Prefixes: lists.Map(ranges, netip.MustParsePrefix)}}
	network.Subnets, s.Networks = append(network.Subnets, subnet), upsert(s.Networks, network)
	return subnet
}

// AddSecurityGroup adds a group that nothing uses yet, and returns its id.
func (c *Cloud) AddSecurityGroup(region, name string) string {
	id := ID(ResourceGroup, "networkSecurityGroups", name)
	c.Edit(func(s *State) {
		s.SecurityGroups = upsert(s.SecurityGroups, &SecurityGroup{Resource: newResource(id, region)})
	})
	return id
}

// SetSecurityGroup puts a group on a subnet, given by id, or on the NIC of a server, given
// by name. An empty groupID takes it off. It panics if there is no such subnet or server.
func (c *Cloud) SetSecurityGroup(subnetOrServer, groupID string) {
	c.Edit(func(*State) {
		if subnet := c.subnet(subnetOrServer); subnet != nil {
			subnet.SecurityGroup.ID = groupID
		} else {
			must(c.interfaceOf(subnetOrServer), subnetOrServer).SecurityGroup.ID = groupID
		}
	})
}

// AddSecurityRule adds someone else's rule to a group. What it leaves out allows all
// inbound traffic, at the first free priority. It panics if there is no such group.
func (c *Cloud) AddSecurityRule(groupID, name string, rule SecurityRuleProperties) {
	orAll := func(one *string, many []string) {
		if len(many) == 0 {
			*one = cmp.Or(*one, "*")
		}
	}
	orAll(&rule.Source, rule.Sources)
	orAll(&rule.SourcePort, rule.SourcePorts)
	orAll(&rule.Destination, rule.Destinations)
	orAll(&rule.DestinationPort, rule.DestinationPorts)
	c.Edit(func(s *State) {
		group := must(Find(s.SecurityGroups, groupID), groupID)
		for free := 100; rule.Priority == 0; free++ {
			if !slices.ContainsFunc(group.Rules, func(r *SecurityRule) bool { return r.Priority == free }) {
				rule.Priority = free
			}
		}
		named := Meta{Name: name, ID: group.ID + "/securityRules/" + name}
		group.Rules = upsert(group.Rules, &SecurityRule{named, rule})
	})
}

// ReservePublicIP adds a user's Standard static IPv4 address in [ResourceGroup], and returns
// a copy of it. changes can set another Version, SKU or ID first.
func (c *Cloud) ReservePublicIP(region, name string, changes ...func(*PublicIP)) *PublicIP {
	ip := &PublicIP{Resource: newResource(ID(ResourceGroup, "publicIPAddresses", name), region)}
	ip.SKU.Name, ip.Allocation, ip.Zones = standard, static, slices.Clone(zonesOf(region))
	for _, change := range changes {
		change(ip)
	}
	c.Edit(func(s *State) { s.PublicIPs = append(s.PublicIPs, ip) })
	defer c.base.Lock()()
	return clone(ip)
}

// AddPublicIPPrefix adds a prefix, and returns its id. A length above 32 makes it IPv6.
func (c *Cloud) AddPublicIPPrefix(region, name string, length int) string {
	id := ID(ResourceGroup, "publicIPPrefixes", name)
	prefix := &PublicIPPrefix{Resource: newResource(id, region), Zones: slices.Clone(zonesOf(region))}
	if prefix.Length = length; length > 32 {
		prefix.Version = ipv6
	}
	c.Edit(func(s *State) { s.Prefixes = append(s.Prefixes, prefix) })
	return id
}

// AddBalancer adds someone else's public balancer, with no tags, and returns its id. It
// leads a TCP port to backendPort of an IP-based pool of those servers. It adds no security rule.
func (c *Cloud) AddBalancer(region, name string, port, backendPort int, servers ...string) string {
	return c.addBalancer(region, name, port, backendPort, func(lb *LoadBalancer) {
		for _, server := range servers {
			config, pool := must(c.interfaceOf(server), server).IPConfigurations[0], lb.Pools[0]
			pool.Network.ID = parentID(config.Subnet.ID)
			pool.Members = append(pool.Members, &Member{Meta{Name: server}, MemberProperties{Address: config.Address}})
		}
	})
}

// AddSharedBalancer is like [Cloud.AddBalancer], but in the way of cloud-provider-azure:
// the pool is NIC-based and the rule has floating IP. That names its balancer "kubernetes".
func (c *Cloud) AddSharedBalancer(region, name string, port, nodePort int, servers ...string) string {
	return c.addBalancer(region, name, port, nodePort, func(lb *LoadBalancer) {
		lb.Rules[0].FloatingIP, lb.Rules[0].BackendPort = true, port
		for _, server := range servers {
			config := must(c.interfaceOf(server), server).IPConfigurations[0]
			config.Pools = append(config.Pools, lb.Rules[0].Pool)
		}
	})
}

func (c *Cloud) addBalancer(region, name string, port, backendPort int, fill func(*LoadBalancer)) string {
	id, ip, named := ID(ResourceGroup, "loadBalancers", name), c.ReservePublicIP(region, name), Meta{Name: name}
	child := func(kind string) Ref { return Ref{id + "/" + kind + "/" + name} }
	lb := &LoadBalancer{newResource(id, region), SKU{Name: standard}, BalancerProperties{
		Frontends: []*Frontend{{Meta: named, FrontendProperties: FrontendProperties{PublicIP: Ref{ip.ID}}}},
		Pools:     []*Pool{{Meta: named}},
		Probes:    []*Probe{{named, ProbeProperties{Protocol: "Tcp", Port: backendPort, Interval: 5}}},
		Rules: []*Rule{{named, RuleProperties{
			Protocol: "Tcp", FrontendPort: port, BackendPort: backendPort,
			Frontend: child("frontendIPConfigurations"), Pool: child("backendAddressPools"), Probe: child("probes"),
		}}},
	}}
	c.Edit(func(s *State) {
		fill(lb)
		s.LoadBalancers = append(s.LoadBalancers, lb)
	})
	return id
}

func must[T any](found *T, name string) *T {
	if found == nil {
		panic(fmt.Sprintf("azure: there is no %q", name))
	}
	return found
}
