package azure

import (
	"cmp"
	"encoding/json"
	"path"
	"slices"
	"strings"
	"time"

	"github.com/spanlb/spanlb/e2e/internal/sim/lists"
)

// The provisioning states. An operation's status uses the same words.
const (
	succeeded = "Succeeded"
	updating  = "Updating"
	deleting  = "Deleting"
	failed    = "Failed"
)

// State is everything that the cloud holds, oldest first.
type State struct {
	ResourceGroups []string // ids
	LoadBalancers  []*LoadBalancer
	PublicIPs      []*PublicIP
	Prefixes       []*PublicIPPrefix
	SecurityGroups []*SecurityGroup
	Networks       []*Network
	Interfaces     []*Interface
}

// ID returns the id of a resource of Microsoft.Network in [Subscription], as in
// ID(ResourceGroup, "loadBalancers", "web", "probes", "http").
func ID(group string, kindsAndNames ...string) string {
	return groupID(Subscription, group) + "/providers/Microsoft.Network/" + strings.Join(kindsAndNames, "/")
}

func groupID(subscription, name string) string {
	return "/subscriptions/" + subscription + "/resourceGroups/" + name
}

// Find returns the item with that id or name, in any letter case, or nil.
func Find[T part](items []T, idOrName string) T {
	return lists.Find(items, func(item T) bool {
		return same(item.meta().Name, idOrName) || same(item.meta().ID, idOrName)
	})
}

// Delete removes the top-level resource with that id.
func (s *State) Delete(id string) {
	s.LoadBalancers, s.PublicIPs = without(s.LoadBalancers, id), without(s.PublicIPs, id)
	s.Prefixes, s.SecurityGroups = without(s.Prefixes, id), without(s.SecurityGroups, id)
	s.Networks, s.Interfaces = without(s.Networks, id), without(s.Interfaces, id)
}

// addGroup adds a resource group unless it exists, and returns its id as that was first spelled.
func (s *State) addGroup(id string) string {
	if found := s.group(id); found != "" {
		return found
	}
	s.ResourceGroups = append(s.ResourceGroups, id)
	return id
}

func (s *State) group(id string) string {
	return lists.Find(s.ResourceGroups, func(other string) bool { return same(other, id) })
}

func (s *State) all() []resource {
	// Each kind comes after those that it refers to.
	return slices.Concat(resources(s.SecurityGroups), resources(s.Networks), resources(s.Prefixes),
		resources(s.PublicIPs), resources(s.Interfaces), resources(s.LoadBalancers))
}

func resources[T resource](items []T) []resource {
	return lists.Map(items, func(item T) resource { return item })
}

// part is a resource or a child of one.
type part interface {
	meta() *Meta
	status() *Status
}

// resource is a top-level resource.
type resource interface {
	part
	top() *Resource
	// kind is its collection's name in a path.
	kind() string
	// stampChildren gives its children their ids, and its own ETag and state.
	stampChildren()
	// check fills in its defaults and validates it, as a successor to what is stored.
	check(*checker)
}

func (m *Meta) meta() *Meta        { return m }
func (s *Status) status() *Status  { return s }
func (r *Resource) top() *Resource { return r }

func (*LoadBalancer) kind() string   { return "loadBalancers" }
func (*PublicIP) kind() string       { return "publicIPAddresses" }
func (*PublicIPPrefix) kind() string { return "publicIPPrefixes" }
func (*SecurityGroup) kind() string  { return "networkSecurityGroups" }
func (*Network) kind() string        { return "virtualNetworks" }
func (*Interface) kind() string      { return "networkInterfaces" }

func (*Resource) stampChildren()    {}
func (n *Network) stampChildren()   { stampAll(n, "subnets", n.Subnets) }
func (n *Interface) stampChildren() { stampAll(n, "ipConfigurations", n.IPConfigurations) }

func (g *SecurityGroup) stampChildren() {
	stampAll(g, "securityRules", g.Rules)
	stampAll(g, "defaultSecurityRules", g.DefaultRules)
}

func (lb *LoadBalancer) stampChildren() {
	stampAll(lb, "frontendIPConfigurations", lb.Frontends)
	stampAll(lb, "backendAddressPools", lb.Pools)
	stampAll(lb, "loadBalancingRules", lb.Rules)
	stampAll(lb, "probes", lb.Probes)
	for _, pool := range lb.Pools {
		stampAll(pool, "loadBalancerBackendAddresses", pool.Members)
	}
}

func stampAll[T part](parent part, kind string, children []T) {
	p := parent.meta()
	for _, child := range children {
		m := child.meta()
		m.ID, m.Type, m.ETag = p.ID+"/"+kind+"/"+m.Name, p.Type+"/"+kind, p.ETag
		*child.status() = Status{ProvisioningState: parent.status().ProvisioningState}
	}
}

// record is what the cloud knows about a resource and does not show.
type record struct {
	current resource
	// live and filter are what traffic follows: a balancer, or the rules of a security
	// group, as they were when an operation last succeeded.
	live    *LoadBalancer
	filter  filter
	serial  int
	created time.Time
	running *operation
}

// lookup returns the top-level resource with that id, or nil.
func lookup[T resource](c *Cloud, id string) (found T) {
	if rec := c.records[key(id)]; rec != nil {
		found, _ = rec.current.(T)
	}
	return found
}

func (c *Cloud) subnet(id string) *Subnet {
	if network := lookup[*Network](c, parentID(id)); network != nil {
		return Find(network.Subnets, id)
	}
	return nil
}

// stamp gives a resource a state and a new ETag, and records it.
func (c *Cloud) stamp(res resource, state string) *record {
	m := res.meta()
	rec := c.records[key(m.ID)]
	if rec == nil {
		rec = &record{serial: c.base.NextID(), created: time.Now()}
		c.records[key(m.ID)] = rec
	}
	rec.current = res
	m.ETag = `W/"` + c.newGUID() + `"`
	*res.status() = Status{ProvisioningState: state, ResourceGUID: guid(rec.serial)}
	res.stampChildren()
	return rec
}

// link works out the fields that point back at whatever refers to a resource. s is the whole
// state, or the part that [Cloud.around] returns.
func (c *Cloud) link(s *State) {
	users := map[string][]Ref{}
	use := func(target Ref, user string) {
		if id := key(target.ID); id != "" {
			users[id] = append(users[id], Ref{user})
		}
	}
	for _, network := range s.Networks {
		for _, subnet := range network.Subnets {
			use(subnet.SecurityGroup, subnet.ID)
		}
	}
	for _, group := range s.SecurityGroups {
		group.Subnets, users[key(group.ID)] = users[key(group.ID)], nil
	}
	inPools := false
	for _, nic := range s.Interfaces {
		use(nic.SecurityGroup, nic.ID)
		for _, config := range nic.IPConfigurations {
			use(config.PublicIP, config.ID)
			use(config.Subnet, config.ID)
			for _, pool := range config.Pools {
				use(pool, config.ID)
				inPools = true
			}
		}
	}
	for _, group := range s.SecurityGroups {
		group.Interfaces = users[key(group.ID)]
	}
	for _, lb := range s.LoadBalancers {
		// An address that a PUT takes away stays in use until that has succeeded.
		live := cmp.Or(c.records[key(lb.ID)].live, lb)
		for _, frontend := range slices.Concat(lb.Frontends, live.Frontends) {
			use(frontend.PublicIP, frontend.ID)
		}
		for _, frontend := range lb.Frontends {
			use(frontend.Subnet, frontend.ID)
		}
		for _, pool := range slices.Concat(lb.Pools, live.Pools) {
			if pool.IPConfigurations = nil; inPools {
				pool.IPConfigurations = users[key(pool.ID)]
			}
		}
	}
	for _, network := range s.Networks {
		for _, subnet := range network.Subnets {
			subnet.IPConfigurations = users[key(subnet.ID)]
		}
	}
	for _, ip := range s.PublicIPs {
		ip.IPConfiguration = first(users[key(ip.ID)])
		use(ip.Prefix, ip.ID)
	}
	for _, prefix := range s.Prefixes {
		prefix.PublicIPs = users[key(prefix.ID)]
	}
}

// around returns the resources whose links a write to res can change, and those that may refer to them.
// The API allows no reference to another region.
func (c *Cloud) around(res resource) *State {
	s, region := c.state, res.top().Location
	return &State{
		SecurityGroups: inLocation(s.SecurityGroups, region), Networks: inLocation(s.Networks, region),
		Interfaces: inLocation(s.Interfaces, region), LoadBalancers: inLocation(s.LoadBalancers, region),
		PublicIPs: inLocation(s.PublicIPs, region), Prefixes: inLocation(s.Prefixes, region),
	}
}

func inLocation[T resource](items []T, region string) []T {
	return lists.Filter(items, func(item T) bool { return item.top().Location == region })
}

// key is an id as a map holds it: Azure ignores letter case.
func key(id string) string { return strings.ToLower(id) }

func same(a, b string) bool { return len(a) == len(b) && strings.EqualFold(a, b) }

// under reports whether id lies below a scope, such as a subscription or a resource group.
func under(id, scope string) bool { return len(id) > len(scope) && same(id[:len(scope)+1], scope+"/") }

func parentID(childID string) string { return path.Dir(path.Dir(childID)) }

// subscriptionOf returns the scope "/subscriptions/ID" of an id.
func subscriptionOf(id string) string {
	segments := strings.SplitN(id, "/", 4)
	return strings.Join(segments[:min(3, len(segments))], "/")
}

func without[T part](items []T, id string) []T {
	return slices.DeleteFunc(items, func(item T) bool { return same(item.meta().ID, id) })
}

// upsert replaces the item that has the same id, or appends.
func upsert[T part](items []T, item T) []T {
	i := slices.IndexFunc(items, func(other T) bool { return same(other.meta().ID, item.meta().ID) })
	if i < 0 {
		return append(items, item)
	}
	items[i] = item
	return items
}

func first[T comparable](items []T) T { return lists.Find(items, func(T) bool { return true }) }

// orEmpty makes a list appear in JSON as [] and not as null.
func orEmpty[T any](items []T) []T { return append([]T{}, items...) }

func encode[T any](value T) string {
	data, err := json.Marshal(value)
	if err != nil {
		panic("azure: " + err.Error())
	}
	return string(data)
}

func clone[T any](value T) (copied T) {
	if err := json.Unmarshal([]byte(encode(value)), &copied); err != nil {
		panic("azure: " + err.Error())
	}
	return copied
}
