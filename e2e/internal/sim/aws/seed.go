package aws

import (
	"fmt"
	"net/netip"
	"net/url"
	"slices"
	"strings"
	"time"

	"github.com/spanlb/spanlb/e2e/internal/sim"
	"github.com/spanlb/spanlb/e2e/internal/sim/lists"
)

// Region lets a test seed, inspect and change one account's region. Its calls are not
// logged, throttled, delayed or affected by faults. Its Add methods panic when they are
// given an id that does not exist.
type Region struct {
	cloud         *Cloud
	account, name string
}

// Region returns a region of the account AccountID.
func (s *Cloud) Region(name string) Region { return s.AccountRegion(AccountID, name) }

// AccountRegion returns a region of any account.
func (s *Cloud) AccountRegion(account, name string) Region { return Region{s, account, name} }

func seed[T any](r Region, f func(*call) T) T {
	defer r.cloud.base.Lock()()
	c := &call{
		region: r.cloud.region(r.account, r.name), caller: &identity{account: r.account}, now: time.Now(),
		seeding: true,
	}
	c.advance(c.now)
	result := f(c)
	c.changed = true
	c.advance(c.now)
	return result
}

func existing[T resource](list []T, id string) T {
	found, ok := search(list, id)
	if !ok {
		panic(fmt.Sprintf("aws simulator: %q does not exist in this region", id))
	}
	return found
}

// Network describes a region's default VPC, in which servers are placed.
type Network struct {
	VPC string
	// Public and Private give the subnet of each zone. They carry the role
	// tags, and the names public-<zone> and private-<zone>.
	Public, Private map[string]string
	// NodeGroup is every server's security group. It admits only itself.
	NodeGroup string
}

// Network returns the default VPC, and creates it if needed. It has 172.31.0.0/16, IPv6,
// and zones a to c. The EC2 API reports it with isDefault false.
func (r Region) Network() Network {
	return seed(r, func(c *call) Network { return clone(*c.network()) })
}

func (c *call) clusterTags(tags Tags, value string) Tags {
	if c.cloud.cluster != "" {
		tags["kubernetes.io/cluster/"+c.cloud.cluster] = value
	}
	return tags
}

func (c *call) network() *Network {
	if c.defaults != nil {
		return c.defaults
	}
	vpc := c.addVPC(netip.MustParsePrefix("172.31.0.0/16"), netip.MustParsePrefix("2001:db8:aa00::/56"))
	nodes := c.newSecurityGroup(vpc.ID, "nodes", "Cluster nodes", c.clusterTags(Tags{"Name": "nodes"}, "owned"))
	c.addRule(nodes, allFrom(nodes.ID))
	c.defaults = &Network{VPC: vpc.ID, Public: map[string]string{}, Private: map[string]string{}, NodeGroup: nodes.ID}
	for _, letter := range []string{"a", "b", "c"} {
		c.addDefaultZone(c.name + letter)
	}
	return c.defaults
}

func (c *call) addDefaultZone(zone string) {
	add := func(n byte, kind, role string) string {
		return c.addSubnet(Subnet{
			Resource: Resource{
				Tags: c.clusterTags(Tags{"Name": kind + "-" + zone, "kubernetes.io/role/" + role: "1"}, "shared"),
			},
			VPC: c.defaults.VPC, Zone: zone,
			CIDR: netip.PrefixFrom(netip.AddrFrom4([4]byte{172, 31, n * 16, 0}), 20),
			IPv6: netip.MustParsePrefix(fmt.Sprintf("2001:db8:aa00:%x::/64", n)),
		}, kind == "public")
	}
	n := zone[len(zone)-1] - 'a'
	c.defaults.Public[zone], c.defaults.Private[zone] = add(n, "public", "elb"), add(n+8, "private", "internal-elb")
}

// AddVPC makes a VPC with an internet gateway. Its IPv6 range may be zero.
func (r Region) AddVPC(cidr, ipv6 netip.Prefix) string {
	return seed(r, func(c *call) string { return c.addVPC(cidr, ipv6).ID })
}

func (c *call) addVPC(cidr, ipv6 netip.Prefix) *VPC {
	vpc := &VPC{
		Resource: c.create("vpc-%017x", nil), CIDRs: []netip.Prefix{cidr}, IPv6: ipv6,
		Gateway: c.create("igw-%017x", nil).ID,
	}
	c.VPCs = append(c.VPCs, vpc)
	c.RouteTables = append(c.RouteTables,
		&RouteTable{Resource: c.create("rtb-%017x", nil), VPC: vpc.ID, Main: true},
		&RouteTable{Resource: c.create("rtb-%017x", nil), VPC: vpc.ID, Gateway: vpc.Gateway})
	return vpc
}

// AddSubnet creates a subnet, in the default VPC if s.VPC is empty. A public subnet is
// routed to the internet gateway; a private one uses the main route table.
func (r Region) AddSubnet(s Subnet, public bool) string {
	return seed(r, func(c *call) string { return c.addSubnet(s, public) })
}

func (c *call) vpcOrDefault(id string) string {
	if id == "" {
		return c.network().VPC
	}
	return existing(c.VPCs, id).ID
}

func (c *call) addSubnet(s Subnet, public bool) string {
	if !s.CIDR.Addr().Is4() || s.Zone == "" {
		panic("aws simulator: a subnet needs a zone and an IPv4 range")
	}
	s.VPC = c.vpcOrDefault(s.VPC)
	s.Resource = c.create("subnet-%017x", s.Tags)
	c.Subnets = append(c.Subnets, &s)
	table := lists.Find(c.RouteTables, func(t *RouteTable) bool { return t.VPC == s.VPC && t.Gateway != "" })
	if public && table != nil {
		table.Subnets = append(table.Subnets, s.ID)
	}
	return s.ID
}

// AddSecurityGroup makes a group, in the default VPC if vpc is empty.
func (r Region) AddSecurityGroup(vpc, name string, tags Tags) string {
	return seed(r, func(c *call) string { return c.newSecurityGroup(c.vpcOrDefault(vpc), name, name, tags).ID })
}

// AddRule seeds an ingress rule in a security group, as if another client had added it.
func (r Region) AddRule(group string, p Permission) string {
	return seed(r, func(c *call) string { return c.addRule(existing(c.SecurityGroups, group), p) })
}

func (c *call) addRule(g *SecurityGroup, p Permission) string {
	rule := &Rule{Resource: c.create("sgr-%017x", nil), Permission: p}
	g.Rules = append(g.Rules, rule)
	return rule.ID
}

// AddPrefixList makes a managed prefix list.
func (r Region) AddPrefixList(name string, entries ...netip.Prefix) string {
	return seed(r, func(c *call) string {
		list := &PrefixList{Resource: c.create("pl-%017x", nil), Name: name, Entries: slices.Clone(entries)}
		c.PrefixLists = append(c.PrefixLists, list)
		return list.ID
	})
}

// AddElasticIP allocates an address.
func (r Region) AddElasticIP(tags Tags) (ElasticIP, error) {
	addr, err := r.cloud.world.Network().Allocate(sim.IPv4)
	if err != nil {
		return ElasticIP{}, err
	}
	return seed(r, func(c *call) ElasticIP {
		eip := &ElasticIP{Resource: c.create("eipalloc-%017x", tags), IP: addr}
		c.ElasticIPs = append(c.ElasticIPs, eip)
		return clone(*eip)
	}), nil
}

// AddCertificate makes a self-signed ACM certificate and returns its ARN.
func (r Region) AddCertificate(domains ...string) (string, error) {
	made, err := sim.SelfSigned(domains...)
	if err != nil {
		return "", err
	}
	return seed(r, func(c *call) string {
		arn := c.arn("acm", "certificate/00000000-0000-4000-8000-%012x")
		cert := &Certificate{Resource: c.create(arn, nil), CertPEM: made.CertPEM, pair: made.TLS}
		c.Certificates = append(c.Certificates, cert)
		return cert.ID
	}), nil
}

// Reply is the result of [Region.Do].
type Reply struct{ fields fields }

// Text returns the text of the first element of that name, at any depth.
func (r Reply) Text(name string) string {
	for _, e := range r.fields {
		if e.name == name {
			return e.text
		}
		if found := (Reply{e.children}).Text(name); found != "" {
			return found
		}
	}
	return ""
}

// Do makes an API call as another client of the account. Tests use it to cause
// drift and to create foreign resources. Each parameter is written
// as on the wire, without escaping.
//
//	r.Do("DeregisterTargets", "TargetGroupArn="+arn, "Targets.member.1.Id="+id)
//	r.Do("ClassicDeleteLoadBalancer", "LoadBalancerName="+name)
func (r Region) Do(action string, params ...string) (Reply, error) {
	var reply Reply
	err := seed(r, func(c *call) (err error) {
		reply.fields, err = c.do(action, params)
		return err
	})
	return reply, err
}

func (c *call) do(action string, params []string) (fields, error) {
	values := url.Values{}
	for _, param := range params {
		key, value, _ := strings.Cut(param, "=")
		values.Set(key, value)
	}
	for svc, api := range apis {
		if run := api.actions[action]; run != nil {
			c.query = newQuery(svc, values)
			return run(c)
		}
	}
	return nil, refuse("InvalidAction", "Could not find operation %s", action)
}

// Edit changes the live state, for what no API call can do: an instance's or a balancer's
// State, an interface's Groups, a subnet's Occupied. Delete resources with Do instead,
// which keeps references intact. change must not keep a pointer into the state.
func (r Region) Edit(change func(*State)) {
	seed(r, func(c *call) struct{} {
		c.advanceAll(c.now)
		change(&c.State)
		c.reindex()
		c.closeCheckers()
		return struct{}{}
	})
}
