package gcp

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/netip"
	"net/url"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/spanlb/spanlb/providers"
	"github.com/spanlb/spanlb/providers/internal/listing"
	"github.com/spanlb/spanlb/regions"
)

const (
	networkTag = providers.TagPrefix + "network"
	// instancesLast is how long a listing of instances is used while no node is added or missing.
	instancesLast = 10 * time.Minute
	// instanceFields leaves out the metadata, which can be most of a listing.
	instanceFields = "nextPageToken,items(id,name,selfLink,networkInterfaces)"
)

var networkLink = regexp.MustCompile(`^projects/` + projectPattern + `/global/networks/` + namePattern + `$`)

type instance struct {
	ID, Name          string
	SelfLink          link
	NetworkInterfaces []nic
}

type nic struct {
	Network, Subnetwork link
	NetworkIP           string
	AccessConfigs       []struct{ NatIP string }
}

// targetKey is ZONE/NAME. in is the instance, or any other resource of its zone.
func targetKey(in link, name string) string { return in.scope() + "/" + name }

func (i instance) key() string { return targetKey(i.SelfLink, i.Name) }

func (i instance) keys() []string {
	keys := []string{i.ID, i.Name, i.key()}
	for _, n := range i.NetworkInterfaces {
		keys = append(keys, n.NetworkIP)
		for _, c := range n.AccessConfigs {
			keys = append(keys, c.NatIP)
		}
	}
	return keys
}

func (d *driver) instancesSource(region string) listing.Source[instance] {
	list := func(ctx context.Context) (all []instance, _ error) {
		zones, err := d.zonesOf(ctx, region)
		for _, zone := range zones {
			r := d.api.listing(zone.join(kindInstances))
			r.query = url.Values{"fields": {instanceFields}}
			found, err := pages[[]instance](ctx, d.api, r)
			if err != nil {
				return nil, err
			}
			all = append(all, slices.Concat(found...)...)
		}
		return all, err
	}
	return listing.Source[instance]{List: list, ID: instance.key, Keys: instance.keys}
}

// namesOf returns the keys by which a node's instance may be found, the most trusted first.
func (op *operation) namesOf(n *regions.Node) ([]string, error) {
	if id := cmp.Or(n.InstanceID, n.ProviderID); strings.HasPrefix(id, "gce://") {
		project, key, _ := strings.Cut(strings.TrimPrefix(id, "gce://"), "/")
		if project != op.project.name() {
			return nil, fmt.Errorf("the VM is not in the account's project, %s", op.project.name())
		}
		return []string{key}, nil
	}
	if n.InstanceID != "" {
		return []string{n.InstanceID}, nil
	}
	texts := func(ips []netip.Addr) (all []string) {
		for _, ip := range ips {
			all = append(all, ip.String())
		}
		return all
	}
	// A VM's host name begins with its name. An InternalIP comes last, since it may be a VPN's.
	host, _, _ := strings.Cut(n.Name, ".")
	return slices.Concat(texts(n.ExternalIPs), []string{host}, texts(n.InternalIPs)), nil
}

// instanceOf finds a node's instance in the last listing. Its error says why the node cannot be a target.
func (op *operation) instanceOf(n *regions.Node) (instance, error) {
	names, err := op.namesOf(n)
	for _, name := range names {
		if found := op.instances.Of(op.region).Find(name); len(found) == 1 && name != "" {
			return found[0].Value, nil
		}
	}
	return instance{}, cmp.Or(err, errors.New("no single VM in "+op.region+" has the node's id, name or address; "+
		"set the annotation spanlb.dev/instance-id to ZONE/NAME"))
}

// nicOf returns the interface on which a node's instance gets the balancer's traffic.
func (op *operation) nicOf(n *regions.Node) (instance, nic, error) {
	vm, err := op.instanceOf(n)
	found := first(vm.NetworkInterfaces, func(n nic) bool {
		if op.network != "" {
			return n.Network == op.network
		}
		return op.settings.Network == "" || n.Network.name() == op.settings.Network
	})
	if found == nil {
		network := cmp.Or(string(op.network), op.settings.Network)
		return vm, nic{}, cmp.Or(err, fmt.Errorf("the VM has no interface in the balancer's network, %s", network))
	}
	return vm, *found, nil
}

// firstNIC returns the interface of the first node that has one.
func (op *operation) firstNIC(ctx context.Context) (nic, error) {
	why := errors.New("the region has no node")
	for _, since := range []time.Time{time.Now().Add(-instancesLast), op.Spec.Since} {
		if err := op.instances.Of(op.region).Sync(ctx, since); err != nil {
			return nic{}, err
		}
		for _, nodes := range [][]*regions.Node{op.Spec.Targets, op.Spec.Standby} {
			for _, n := range nodes {
				_, found, err := op.nicOf(n)
				if err == nil {
					return found, nil
				}
				why = fmt.Errorf("node %s: %w", n.Name, err)
			}
		}
	}
	return nic{}, providers.NeedsUser(providers.ReasonNodeSkipped, "no node shows which network to use: %v", why)
}

// recordedNetwork returns the network that a resource's tags name, if any.
func recordedNetwork(m meta) link {
	if networkLink.MatchString(m.Tags[networkTag]) {
		return link(m.Tags[networkTag])
	}
	return ""
}

// findNetwork takes a new balancer's network from the nodes. The balancer then keeps it.
func (op *operation) findNetwork(ctx context.Context) error {
	if op.lb != nil {
		if op.network = cmp.Or(op.lb.Network, recordedNetwork(op.lb.meta)); op.network != "" {
			return nil
		}
	}
	found, err := op.firstNIC(ctx)
	op.network = found.Network
	return err
}

// subnet returns the subnet for a new internal or IPv6 address. In a Shared VPC it is in the network's project.
func (op *operation) subnet(ctx context.Context) (link, error) {
	names := append([]string{subnetName.Get(op.Spec.Options)}, op.settings.Subnets...)
	if op.Spec.Internal {
		names = slices.Insert(names, 0, internalSubnetName.Get(op.Spec.Options))
	}
	if name := cmp.Or(names...); name != "" {
		return op.network.project().join("regions", op.region, "subnetworks", name), nil
	}
	found, err := op.firstNIC(ctx)
	return found.Subnetwork, err
}
