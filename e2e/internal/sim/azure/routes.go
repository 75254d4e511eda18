package azure

import "strings"

// route is one operation of the API.
type route struct {
	method string
	// pattern is the path below the subscription, without its "providers" segment. A * is a name.
	pattern   string
	operation string
	handle    handler
}

type handler func(*request) *apiError

const (
	inGroup  = "resourceGroups/*/Microsoft.Network/"
	inRegion = "Microsoft.Network/locations/*/"
	inSet    = "resourceGroups/*/Microsoft.Compute/virtualMachineScaleSets/*/"
)

var (
	balancers  = collection[*LoadBalancer](func(s *State) *[]*LoadBalancer { return &s.LoadBalancers })
	publicIPs  = collection[*PublicIP](func(s *State) *[]*PublicIP { return &s.PublicIPs })
	prefixes   = collection[*PublicIPPrefix](func(s *State) *[]*PublicIPPrefix { return &s.Prefixes })
	groups     = collection[*SecurityGroup](func(s *State) *[]*SecurityGroup { return &s.SecurityGroups })
	networks   = collection[*Network](func(s *State) *[]*Network { return &s.Networks })
	interfaces = collection[*Interface](func(s *State) *[]*Interface { return &s.Interfaces })

	pools = children[*LoadBalancer, *Pool]{
		balancers, func(lb *LoadBalancer) *[]*Pool { return &lb.Pools }, clone[*LoadBalancer],
	}
	securityRules = children[*SecurityGroup, *SecurityRule]{
		groups, func(g *SecurityGroup) *[]*SecurityRule { return &g.Rules }, (*SecurityGroup).draft,
	}
	subnets = children[*Network, *Subnet]{networks, func(n *Network) *[]*Subnet { return &n.Subnets }, nil}
)

func newRoutes() []route {
	routes := []route{
		{"GET", "locations", "Subscriptions_ListLocations", listLocations},
		{"GET", "Microsoft.Network", "Providers_Get", getProvider},
		{"GET", "resourceGroups/*", "ResourceGroups_Get", getResourceGroup},
		{"GET", inRegion + "usages", "Usages_List", listUsages},
		{"GET", inRegion + "operations/*", "Operations_Get", getOperation},
		{"GET", inRegion + "operationResults/*", "OperationResults_Get", getOperationResult},
		{"POST", inGroup + "loadBalancers/*/loadBalancingRules/*/health", "LoadBalancerLoadBalancingRules_Health",
			startHealth},
		{"GET", inSet + "networkInterfaces", "NetworkInterfaces_ListVirtualMachineScaleSetNetworkInterfaces",
			listSetInterfaces},
		{"GET", inSet + "virtualMachines/*/networkInterfaces",
			"NetworkInterfaces_ListVirtualMachineScaleSetVMNetworkInterfaces", listSetInterfaces},
		{"GET", inSet + "virtualMachines/*/networkInterfaces/*",
			"NetworkInterfaces_GetVirtualMachineScaleSetNetworkInterface", interfaces.get},
	}
	add := func(path, name string, h handlers) {
		for _, r := range []route{
			{"GET", inGroup + path, name + "_List", h.list},
			{"GET", inGroup + path + "/*", name + "_Get", h.get},
			{"PUT", inGroup + path + "/*", name + "_CreateOrUpdate", h.put},
			{"PATCH", inGroup + path + "/*", name + "_UpdateTags", h.patch},
			{"DELETE", inGroup + path + "/*", name + "_Delete", h.delete},
		} {
			if r.handle != nil {
				routes = append(routes, r)
			}
		}
		if !strings.Contains(path, "/") {
			routes = append(routes, route{"GET", "Microsoft.Network/" + path, name + "_ListAll", h.list})
		}
	}
	add("loadBalancers", "LoadBalancers", balancers.writable(keepMembers))
	add("loadBalancers/*/backendAddressPools", "LoadBalancerBackendAddressPools", pools.writable())
	add("publicIPAddresses", "PublicIPAddresses", publicIPs.writable(keepAddress))
	add("publicIPPrefixes", "PublicIPPrefixes", prefixes.readable())
	add("networkSecurityGroups", "NetworkSecurityGroups", groups.writable(nil))
	add("networkSecurityGroups/*/securityRules", "SecurityRules", securityRules.writable())
	add("virtualNetworks", "VirtualNetworks", networks.readable())
	add("virtualNetworks/*/subnets", "Subnets", handlers{list: subnets.list, get: subnets.get})
	add("networkInterfaces", "NetworkInterfaces", interfaces.readable())
	return routes
}

var routes = newRoutes()

// handlers are the operations on one kind of resource. Any may be nil.
type handlers struct{ list, get, put, patch, delete handler }

// match returns the path in the pattern's spelling, if the pattern fits its segments.
func (rt route) match(segments []string) (spelled string, ok bool) {
	pattern := strings.Split(strings.Replace(rt.pattern, "Microsoft.", "providers/Microsoft.", 1), "/")
	if len(pattern) != len(segments) {
		return "", false
	}
	for i, segment := range segments {
		if pattern[i] == "*" && segment != "" {
			pattern[i] = segment
		} else if !same(pattern[i], segment) {
			return "", false
		}
	}
	return strings.Join(pattern, "/"), true
}
