package gcp

import (
	"cmp"
	"fmt"
	"path"
	"slices"

	"github.com/spanlb/spanlb/e2e/internal/sim/lists"
)

const maxEndpointsPerCall = 500

// EndpointGroup is a zonal network endpoint group of type GCE_VM_IP.
type EndpointGroup struct {
	Meta
	NetworkEndpointType string            `json:"networkEndpointType"`
	Network             string            `json:"network"`
	Subnetwork          string            `json:"subnetwork"`
	Annotations         map[string]string `json:"annotations,omitempty"`
	Size                int               `json:"size"`
	// Instances are the names of the attached VMs.
	Instances []string `json:"-"`
}

type endpoint struct {
	Instance  string `json:"instance"`
	IPAddress string `json:"ipAddress,omitempty"`
}

func (g *EndpointGroup) prepare(c *Cloud) error {
	_, networkErr := resolve[*Network](c, &g.Meta, "network", &g.Network)
	subnet, err := resolve[*Subnetwork](c, &g.Meta, "subnetwork", &g.Subnetwork)
	return cmp.Or(
		require(g.NetworkEndpointType == "GCE_VM_IP", "networkEndpointType", g.NetworkEndpointType,
			"Must be GCE_VM_IP."),
		networkErr, err,
		require(err != nil || subnet.Network == g.Network, "subnetwork", g.Subnetwork, "Must be in that network."),
	)
}

// member returns the VM of that name, if the group could hold it.
func (c *Cloud) member(g *EndpointGroup, name string) *Instance {
	if in := find[*Instance](c.resources, g.Zone+"/instances/"+name); in != nil && in.nic().Subnetwork == g.Subnetwork {
		return in
	}
	return nil
}

func (c *Cloud) members(g *EndpointGroup) []*Instance {
	if g == nil {
		return nil
	}
	return lists.Map(g.Instances, func(name string) *Instance { return c.member(g, name) })
}

// changeEndpoints attaches or detaches. One bad endpoint fails them all.
func changeEndpoints(r *request) (any, error) {
	var sent struct {
		Endpoints []endpoint `json:"networkEndpoints"`
	}
	old, err := target[*EndpointGroup](r)
	if err := cmp.Or(err, decode(r.body, &sent)); err != nil {
		return nil, err
	}
	if n := len(sent.Endpoints); n == 0 || n > maxEndpointsPerCall {
		return nil, invalid("resource.networkEndpoints", n, "Must have 1 to 500 endpoints.")
	}
	next, attach := clone(old).(*EndpointGroup), r.route.method == "attachNetworkEndpoints"
	for i, e := range sent.Endpoints {
		link := cmp.Or(expand(r.scope.project, e.Instance), r.scope.link(instances.path, e.Instance))
		name, field := path.Base(link), fmt.Sprintf("networkEndpoints[%d].instance", i)
		if r.resources[link] == nil {
			return nil, notFound(link)
		}
		in := r.member(old, name)
		if in == nil || in.SelfLink != link || e.IPAddress != "" && e.IPAddress != in.nic().NetworkIP {
			return nil, invalid("resource."+field, e.Instance, "The VM is not in the group's zone and subnetwork.")
		}
		switch attached := slices.Contains(next.Instances, name); {
		case attach && attached:
			return nil, invalid("resource."+field, e.Instance, "The endpoint is already in the group.")
		case attach:
			next.Instances = append(next.Instances, name)
		case attached:
			next.Instances = lists.Without(next.Instances, name)
		default:
			return nil, invalid("resource."+field, e.Instance, "The endpoint is not in the group.")
		}
	}
	return r.start(old, next, nil), nil
}

func listEndpoints(r *request) (any, error) {
	var sent struct {
		HealthStatus string `json:"healthStatus"`
	}
	g, err := target[*EndpointGroup](r)
	if len(r.body) > 0 {
		err = cmp.Or(err, decode(r.body, &sent), oneOf("healthStatus", &sent.HealthStatus, "SKIP", "SHOW"))
	}
	if err != nil {
		return nil, err
	}
	members := untyped(r.members(g))
	slices.SortFunc(members, byLink)
	members, next, err := page(r, members, func(Resource) bool { return true })
	return listReply[[]map[string]endpoint]{
		Kind: "compute#networkEndpointGroupsListNetworkEndpoints", NextPageToken: next,
		Items: lists.Map(members, func(member Resource) map[string]endpoint {
			in := member.(*Instance)
			return map[string]endpoint{"networkEndpoint": {in.Name, in.nic().NetworkIP}}
		}),
	}, err
}
