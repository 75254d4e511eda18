package random

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"strconv"

	"github.com/spanlb/spanlb/e2e/internal/build"
	"github.com/spanlb/spanlb/e2e/internal/lab"
	"github.com/spanlb/spanlb/e2e/internal/sandbox"
	"github.com/spanlb/spanlb/e2e/internal/sim"
	"github.com/spanlb/spanlb/e2e/internal/sim/aws"
	"github.com/spanlb/spanlb/e2e/internal/sim/hetzner"
	"github.com/spanlb/spanlb/e2e/internal/sim/linode"
	"github.com/spanlb/spanlb/providers"
)

// foreign holds the resources of other owners in the accounts. Writes to Nodes and to the foreign
// Service are detected by the lab.
type foreign struct {
	lab *lab.Lab
	// neighbours are another cluster's balancers for a Service of the same name. nameClashes have
	// no tags, and exactly the names that spanlb would use.
	neighbours, nameClashes []foreignResource
}

// foreignResource is a resource of another owner. was holds its state when it was created.
type foreignResource struct {
	sim.Balancer
	read func() any
	was  string
}

func seedForeign(ctx context.Context, l *lab.Lab, clashNames bool) (*foreign, error) {
	f := &foreign{lab: l}
	for _, provider := range lab.Providers {
		owner := providers.Owner{
			Cluster: "c2", Namespace: l.Name, Service: serviceNames[0], Region: lab.Regions[provider][0], Generation: 1,
			Install: "elsewhere",
		}
		neighbour, err := f.balancer(provider, owner.Region, owner.Name(""), owner.Tags())
		if err != nil {
			return nil, err
		}
		if f.neighbours = append(f.neighbours, neighbour); clashNames {
			owner.Cluster, owner.Region = sandbox.ClusterID, lab.Regions[provider][1]
			clash, err := f.balancer(provider, owner.Region, owner.Name(""), nil)
			if err != nil {
				return nil, err
			}
			f.nameClashes = append(f.nameClashes, clash)
		}
	}
	f.neighbours = append(f.neighbours, f.nodeRule())
	svc := build.Service(l.Name, lab.ForeignService, build.Class("example.com/other"))
	svc.Spec.AllocateLoadBalancerNodePorts = new(false)
	return f, l.Client.Create(ctx, svc)
}

func (f *foreign) balancer(provider, region, name string, tags map[string]string) (p foreignResource, err error) {
	p.Provider, p.Region, p.Name = provider, region, name
	switch l := f.lab; provider {
	case "hetzner":
		var made hetzner.LoadBalancer
		made, err = l.Hetzner.AddLoadBalancer(hetzner.LoadBalancer{
			Meta: hetzner.Meta{Name: name, Labels: tags}, Location: region,
			Services: []hetzner.Service{hetzner.TCPService(22, 22)},
		})
		p.ID, p.read = fmt.Sprint(made.ID), func() any { now, _ := l.Hetzner.LoadBalancer(made.ID); return now }
	case "linode":
		seed := linode.NodeBalancer{
			Meta: linode.Meta{Label: name}, Region: region, Configs: []*linode.Config{{Port: 22}},
		}
		for _, key := range keys(tags) {
			seed.Tags = append(seed.Tags, key+":"+tags[key])
		}
		id := l.Linode.AddNodeBalancer(seed).ID
		p.ID, p.read = strconv.Itoa(id), func() any { return l.Linode.State().NodeBalancer(id) }
	case "aws":
		p.ID, p.read, err = f.nlb(l.AWS.Region(region), region, name, tags)
	}
	p.was = p.now()
	return p, err
}

func (f *foreign) nlb(r aws.Region, region, name string, tags map[string]string) (string, func() any, error) {
	params := []string{"Name=" + name, "Type=network", "Subnets.member.1=" + r.Network().Public[region+"a"]}
	for i, key := range keys(tags) {
		params = append(params, fmt.Sprintf("Tags.member.%d.Key=%s", i+1, key),
			fmt.Sprintf("Tags.member.%d.Value=%s", i+1, tags[key]))
	}
	reply, err := r.Do("CreateLoadBalancer", params...)
	arn := reply.Text("LoadBalancerArn")
	return arn, func() any {
		var parts []any
		state := r.State()
		for _, b := range state.LoadBalancers {
			if b.ID == arn {
				parts = append(parts, b.Tags, b.Attributes, b.Groups, b.IPAddressType, len(b.Zones))
			}
		}
		return append(parts,
			slices.ContainsFunc(state.Listeners, func(l *aws.Listener) bool { return l.LoadBalancer == arn }))
	}, err
}

// nodeRule opens the nodePorts in the security group to which spanlb adds its own rules.
func (f *foreign) nodeRule() foreignResource {
	r := f.lab.AWS.Region(lab.Regions["aws"][0])
	id := r.AddRule(r.Network().NodeGroup,
		aws.Permission{Protocol: "tcp", FromPort: 10000, ToPort: 60000, CIDR: netip.MustParsePrefix("203.0.113.0/24")})
	p := foreignResource{Balancer: sim.Balancer{Provider: "aws", Name: id}, read: func() any {
		var rules []*aws.Rule
		for _, g := range r.State().SecurityGroups {
			rules = append(rules, slices.DeleteFunc(g.Rules, func(rule *aws.Rule) bool { return rule.ID != id })...)
		}
		return rules
	}}
	p.was = p.now()
	return p
}

func (p foreignResource) now() string {
	text, err := json.Marshal(p.read())
	if err != nil {
		panic(err)
	}
	return string(text)
}

func (f *foreign) check() {
	for _, p := range slices.Concat(f.neighbours, f.nameClashes) {
		if now := p.now(); now != p.was {
			f.lab.Journal.Violate("something foreign was touched: %s %s was %s and is %s",
				p.Provider, p.Name, p.was, now)
		}
	}
}

// freeNames deletes the balancers whose names clash, as spanlb's condition asks their owner to.
func (f *foreign) freeNames() (err error) {
	f.check()
	for _, p := range f.nameClashes {
		f.lab.Journal.Note("the balancer with the clashing name in %s is deleted", p.Region)
		err = errors.Join(err, destroy(f.lab, p.Balancer))
	}
	f.nameClashes = nil
	return err
}
