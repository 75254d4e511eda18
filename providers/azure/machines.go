package azure

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/netip"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/spanlb/spanlb/providers/internal/listing"
	"github.com/spanlb/spanlb/regions"
)

const (
	// layoutLasts is how old a listing may be that only shows how the account is laid out: interfaces, subnets, and
	// which groups and addresses there are. It is read anew at once if a node is not found in it.
	layoutLasts = 30 * time.Second
	// With more balancers than largeAccount, such listings would take most of a change's time. A change then accepts
	// them for largeLayoutLasts, so that with the default --resync it uses those of the last resync.
	largeAccount     = 100
	largeLayoutLasts = 2 * time.Minute
)

func (op *operation) reusesListings() bool {
	return op.Serving() && !op.Spec.Routine && !op.Spec.KeepClosed && op.Balancers() > largeAccount
}

func (op *operation) lately() time.Time {
	age := layoutLasts
	if op.reusesListings() {
		age = largeLayoutLasts
	}
	if limit := time.Now().Add(-age); limit.Before(op.Spec.Since) {
		return limit
	}
	return op.Spec.Since
}

// machine is a node's place in its virtual network.
type machine struct {
	addresses byFamily[netip.Addr]
	subnet    resourceID
	// groups are the security groups of its subnet and its interface. Traffic must pass both.
	groups []resourceID
	// err says why the node cannot be a target.
	err error
}

type machines struct {
	byNode map[*regions.Node]machine
	// subnet is that of one of the nodes. Only the nodes of its virtual network can be targets.
	subnet resourceID
}

func (d *driver) interfacesOf(scaleSet string) listing.Source[*networkInterface] {
	collection := cmp.Or(resourceID(scaleSet), d.subscription+"/providers/Microsoft.Network") + "/networkInterfaces"
	return listing.Source[*networkInterface]{
		List: func(ctx context.Context) ([]*networkInterface, error) {
			all, err := list[*networkInterface](ctx, d.api, collection)
			if scaleSet != "" && isNotFound(err) {
				return nil, nil // The scale set is gone, and its Node objects will follow.
			}
			return all, err
		},
		ID: func(nic *networkInterface) string { return nic.ID.key() },
		Keys: func(nic *networkInterface) (keys []string) {
			if vm := nic.Properties.Machine.ID; vm != "" {
				keys = []string{vm.key(), strings.ToLower(vm.name())}
				for _, c := range nic.Properties.Configurations {
					keys = append(keys, c.Properties.IP.String())
				}
			}
			return keys
		},
	}
}

// findMachines looks up the targets, and as many other nodes as it takes to find the balancer's network.
func (op *operation) findMachines(ctx context.Context) error {
	if op.machines != nil {
		return nil
	}
	all := &machines{byNode: make(map[*regions.Node]machine, len(op.Spec.Targets))}
	// A balancer stays in its network for as long as a node is there.
	var stayIn resourceID
	if op.lb != nil {
		stayIn = op.lb.network()
	}
	inPlace := func(subnet resourceID) bool {
		return subnet != "" && (stayIn == "" || subnet.upTo(virtualNetworks).is(stayIn))
	}
	for i, nodes := range [][]*regions.Node{op.Spec.Targets, op.Spec.Standby, op.Spec.Unplaced} {
		for _, n := range nodes {
			target := i == 0
			if !target && inPlace(all.subnet) {
				break
			}
			m, err := op.machineOf(ctx, n, op.lately())
			if err == nil && target && (m.err != nil || len(m.groups) == 0) {
				m, err = op.machineOf(ctx, n, op.Spec.Since)
			}
			if err != nil {
				return err
			}
			all.byNode[n] = m
			if m.err == nil && (all.subnet == "" || !inPlace(all.subnet) && inPlace(m.subnet)) {
				all.subnet = m.subnet
			}
		}
	}
	op.machines = all
	return nil
}

// machine returns a node's machine. It looks up one that findMachines has left out, since a region may have hundreds of
// standby nodes and most calls need none.
func (op *operation) machine(ctx context.Context, n *regions.Node) (m machine, err error) {
	m, found := op.machines.byNode[n]
	if !found {
		if m, err = op.machineOf(ctx, n, op.lately()); err == nil {
			op.machines.byNode[n] = m
		}
	}
	return m, err
}

var machineID = regexp.MustCompile(`(?i)^(?:azure://)?/*(/subscriptions/` + guidPattern + `/resourceGroups/` +
	groupPattern + `/providers/Microsoft\.Compute/(?:virtualMachineScaleSets/` + namePattern + `/)?virtualMachines/` +
	namePattern + `)$`)

func (op *operation) machineOf(ctx context.Context, n *regions.Node, since time.Time) (m machine, _ error) {
	nics, err := op.interfacesOfNode(ctx, n, since)
	if err != nil {
		return m, err
	}
	if len(nics) == 0 {
		return machine{err: errors.New("the account sees no such machine in the region and its network; check the " +
			"role's scope, or set spanlb.dev/instance-id to the machine's resource id")}, nil
	}
	vm := nics[0].Properties.Machine.ID
	if slices.ContainsFunc(nics, func(nic *networkInterface) bool { return !nic.Properties.Machine.ID.is(vm) }) {
		return machine{err: errors.New("several machines match; set the region's network in the CloudAccount, or " +
			"spanlb.dev/instance-id to the machine's resource id")}, nil
	}
	// kube-proxy may serve nodePorts only on the node's own address, so that comes before the primary one.
	isOwn := func(c ipConfiguration) bool { return slices.Contains(n.InternalIPs, c.Properties.IP) }
	own, _ := first(nics, func(nic *networkInterface) bool {
		return slices.ContainsFunc(nic.Properties.Configurations, isOwn)
	})
	primary, _ := first(nics, func(nic *networkInterface) bool { return nic.Properties.Primary })
	nic := cmp.Or(own, primary, nics[0]).Properties
	isPrimary := func(c ipConfiguration) bool { return c.Properties.Primary }
	for _, c := range slices.Concat(where(nic.Configurations, isOwn), where(nic.Configurations, isPrimary),
		nic.Configurations) {
		f := familyOf(c.Properties.IP)
		m.addresses[f], m.subnet = cmp.Or(m.addresses[f], c.Properties.IP), cmp.Or(m.subnet, c.Properties.Subnet.ID)
	}
	network, err := op.networks.get(ctx, m.subnet.upTo(virtualNetworks), since)
	if network == nil {
		return machine{err: errors.New("its virtual network is gone")}, err
	}
	s, _ := first(network.Properties.Subnets, func(s subnet) bool { return s.ID.is(m.subnet) })
	if s.ID == "" {
		return machine{err: fmt.Errorf("its subnet %s is gone", m.subnet.name())}, nil
	}
	m.groups = where([]resourceID{s.Properties.Group.ID, nic.Group.ID}, func(id resourceID) bool { return id != "" })
	return m, nil
}

// interfacesOfNode finds a node's machine by its id. A node with none, as in k3s, is found by its addresses and name.
func (op *operation) interfacesOfNode(
	ctx context.Context, n *regions.Node, since time.Time,
) ([]*networkInterface, error) {
	if match := machineID.FindStringSubmatch(cmp.Or(n.InstanceID, n.ProviderID)); match != nil {
		id := resourceID(match[1])
		if !id.upTo("subscriptions").is(op.subscription) {
			return nil, nil
		}
		return op.findInterfaces(ctx, id.upTo(scaleSets), since, id.key())
	}
	if n.InstanceID != "" {
		return op.findInterfaces(ctx, "", since, strings.ToLower(n.InstanceID))
	}
	var keys []string
	for _, ip := range n.InternalIPs {
		keys = append(keys, ip.String())
	}
	scopes, err := op.scaleSetsNear(ctx, n, since)
	if err != nil {
		return nil, err
	}
	var found []*networkInterface
	for _, scope := range append(scopes, "") {
		nics, err := op.findInterfaces(ctx, scope, since, keys...)
		if err != nil {
			return nil, err
		}
		found = append(found, nics...)
	}
	// Many virtual networks have the same addresses, and a node's may be those of a VPN.
	named, err := op.findInterfaces(ctx, "", since, strings.ToLower(n.Name))
	if sure := where(found, func(nic *networkInterface) bool { return slices.Contains(named, nic) }); len(sure) > 0 {
		return sure, err
	} else if len(found) > 0 {
		return found, err
	}
	return named, err
}

// scaleSetsNear returns the uniform scale sets in the subnets that have one of the node's addresses.
func (op *operation) scaleSetsNear(ctx context.Context, n *regions.Node, since time.Time) (sets []resourceID, _ error) {
	networks, err := op.networks.matching(ctx, since, func(network *virtualNetwork) bool {
		return network.region() == op.Spec.Owner.Region && op.mayUse(network.region(), network.ID)
	})
	for _, network := range networks {
		for _, s := range network.Properties.Subnets {
			if !slices.ContainsFunc(n.InternalIPs, s.contains) {
				continue
			}
			for _, user := range s.Properties.Users {
				if set := user.ID.upTo(scaleSets); set != "" {
					sets = appendNew(sets, resourceID(set.key()))
				}
			}
		}
	}
	return sets, err
}

func (op *operation) findInterfaces(
	ctx context.Context, scaleSet resourceID, since time.Time, keys ...string,
) (found []*networkInterface, _ error) {
	region, cache := op.Spec.Owner.Region, op.interfaces.Of(scaleSet.key())
	if err := cache.Sync(ctx, since); err != nil {
		return nil, err
	}
	for _, key := range keys {
		for _, e := range cache.Find(key) {
			// A scale set's interfaces may have no location.
			if nic := e.Value; (nic.Location == "" || nic.region() == region) &&
				slices.ContainsFunc(nic.Properties.Configurations, func(c ipConfiguration) bool {
					return op.mayUse(region, c.Properties.Subnet.ID.upTo(virtualNetworks))
				}) {
				found = append(found, nic)
			}
		}
	}
	return found, nil
}
