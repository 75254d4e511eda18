package linode

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"net/netip"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/linode/linodego/v2"

	"github.com/spanlb/spanlb/providers/internal/targets"
	"github.com/spanlb/spanlb/regions"
)

// Addresses seldom change, so a listing of them is reused for addressTTL. If it gives a node no address, or matches it
// only by name, it is reused for at most unresolvedTTL.
const (
	addressTTL    = time.Minute
	unresolvedTTL = 5 * time.Second
)

var privateRange = netip.MustParsePrefix("192.168.128.0/17")

// instance is a Linode. It is shared, and never changed.
type instance struct {
	id            int
	label, region string
	ipv4          []netip.Addr
	ipv6          netip.Addr
}

func instancesOf(api *linodego.Client) resourceSource[linodego.Instance, instance] {
	return resourceSource[linodego.Instance, instance]{
		noun: "Linode", list: api.ListInstances, get: api.GetInstance,
		convert: func(in *linodego.Instance) *instance {
			out := &instance{id: in.ID, label: in.Label, region: in.Region, ipv6: addressOf(in.IPv6)}
			for _, ip := range in.IPv4 {
				out.ipv4 = append(out.ipv4, addressOf(ip.String()))
			}
			return out
		},
		id: func(in *instance) int { return in.id },
		keys: func(in *instance) []string {
			return append(addressKeys(in.region, append(slices.Clip(in.ipv4), in.ipv6)),
				in.region+"/label/"+strings.ToLower(in.label))
		},
	}
}

// addressKeys are by region, since private addresses repeat between regions.
func addressKeys(region string, ips []netip.Addr) (keys []string) {
	for _, ip := range ips {
		if ip.IsValid() {
			keys = append(keys, region+"/"+ip.String())
		}
	}
	return keys
}

// instanceID returns the Linode's id from a node's instance-id annotation or providerID, or "".
func instanceID(n *regions.Node) string {
	if n.InstanceID != "" {
		return strings.TrimPrefix(n.InstanceID, "linode://")
	}
	if id, ok := strings.CutPrefix(n.ProviderID, "linode://"); ok {
		return id
	}
	return ""
}

// nodeAddress is the result of looking for a node's backend address.
type nodeAddress struct {
	target
	// err says why there is no address. nameOnly is set if the Linode was matched only by its name.
	err      error
	nameOnly bool
}

var errNoInstance = errors.New(
	"no Linode of the account has its id, name or addresses; set the annotation spanlb.dev/instance-id on the node")

// chooseTargets sets the targets that each member should have.
func (op *operation) chooseTargets(ctx context.Context, network backendNetwork, limit int) error {
	found, err := op.locateNeeded(ctx, network, backendHealth(op.Memory.configs, op.Spec.Ports))
	if err != nil {
		return err
	}
	key := func(n *regions.Node) (string, error) {
		addr, done := found[n]
		if !done {
			addr = op.locate(network, n)
			found[n] = addr
		}
		if r := op.Memory.rejected[addr.ip]; addr.err == nil && r.until.After(op.started) {
			return "", fmt.Errorf("Linode refuses its address: %s", r.reason) //nolint:staticcheck // A name.
		}
		return addr.ip.String(), addr.err
	}
	for _, m := range op.members {
		current := backendHealth(op.configsOf(m), m.Ports)
		choice := targets.Choose(m.Spec, targets.Cloud[string]{Current: current, Limit: limit, Key: key})
		m.out.Standby, m.out.Unplaced = choice.Standby, choice.Unplaced
		op.warnFor(m, choice.Warnings...)
		m.want = make([]target, len(choice.Want))
		for i, t := range choice.Want {
			if m.want[i] = found[t.Node].target; t.Node == nil {
				m.want[i] = network.target(addressOf(t.Key), t.Key)
			}
		}
	}
	op.chosen = true
	return nil
}

// locateNeeded makes all the requests that chooseTargets needs. It skips the standby nodes, of which there may be
// hundreds, unless one of them could be a current backend.
func (op *operation) locateNeeded(
	ctx context.Context, network backendNetwork, current map[string]bool,
) (map[*regions.Node]nodeAddress, error) {
	nodes := slices.Concat(op.Spec.Targets, op.Spec.Unplaced)
	found := make(map[*regions.Node]nodeAddress, len(nodes))
	if len(nodes)+len(op.Spec.Standby) == 0 {
		return found, nil
	}
	locate := func(since time.Time) error {
		if err := op.syncAddresses(ctx, network, since); err != nil {
			return err
		}
		for _, n := range nodes {
			found[n] = op.locate(network, n)
		}
		return nil
	}
	ttl := addressTTL
	if op.trafficChanged {
		ttl *= 2 // The next resync is about to list them, and the change need not wait for that.
	}
	if err := locate(earlier(op.Spec.Since, op.started.Add(-ttl))); err != nil {
		return nil, err
	}
	unresolved := func(n *regions.Node) bool { return found[n].err != nil || found[n].nameOnly }
	if !op.healthPoll && slices.ContainsFunc(op.Spec.Targets, unresolved) {
		since := op.started.Add(-unresolvedTTL)
		if op.Spec.Since.After(since) && op.limits.listings.hasMoreThan(highReserve) {
			since = op.Spec.Since
		}
		if err := locate(since); err != nil {
			return nil, err
		}
	}
	unmatched := maps.Clone(current)
	for _, addr := range found {
		if addr.err == nil {
			delete(unmatched, addr.ip.String())
		}
	}
	if len(unmatched) > 0 {
		for _, n := range op.Spec.Standby {
			if _, done := found[n]; !done {
				found[n], nodes = op.locate(network, n), append(nodes, n)
			}
		}
	}
	for _, n := range nodes {
		if errors.Is(found[n].err, errNoInstance) {
			addr, err := op.locateUnlisted(ctx, network, n)
			if err != nil {
				return nil, err
			}
			found[n] = addr
		}
	}
	return found, nil
}

func (op *operation) syncAddresses(ctx context.Context, network backendNetwork, since time.Time) error {
	if err := op.instances.Sync(ctx, since); err != nil || network.kind != overVPC {
		return err
	}
	return op.vpcAddresses.Of(network.vpc).Sync(ctx, since)
}

// locateUnlisted handles a node whose Linode is not listed. If the node is a backend, it stays one unless a read by id
// says that the Linode is gone: a token that loses a grant gets a shorter listing and no error.
func (op *operation) locateUnlisted(ctx context.Context, network backendNetwork, n *regions.Node) (nodeAddress, error) {
	ip := op.Memory.backendOf(n)
	if !ip.IsValid() {
		return nodeAddress{err: errNoInstance}, nil
	}
	id, err := ids.Parse(instanceID(n))
	if err != nil {
		return nodeAddress{target: network.target(ip, n.Name)}, nil
	}
	if _, err := op.instances.read(ctx, id); err != nil {
		return nodeAddress{}, err
	}
	return op.locate(network, n), nil
}

// backendOf returns the address under which a node is a backend, if it is one.
func (m *memory) backendOf(n *regions.Node) netip.Addr {
	label := backendLabel(n.Name)
	for _, c := range m.configs {
		for _, b := range c.backends {
			if b.label == label || slices.Contains(n.InternalIPs, b.address.Addr()) {
				return b.address.Addr()
			}
		}
	}
	return netip.Addr{}
}

func (op *operation) locate(network backendNetwork, n *regions.Node) nodeAddress {
	in, nameOnly := op.instanceOf(network, n)
	if in == nil {
		return nodeAddress{err: errNoInstance}
	}
	if in.region != op.Spec.Owner.Region {
		return nodeAddress{
			err: fmt.Errorf("its Linode is in %s, and a NodeBalancer reaches only its own region", in.region),
		}
	}
	addr := nodeAddress{target: target{name: n.Name}, nameOnly: nameOnly}
	var problem string
	switch network.kind {
	case overVPC:
		addr.ip, addr.subnet = op.vpcAddressOf(network, in, n)
		problem = "its Linode has no address in the NodeBalancer's VPC; add a VPC interface"
	case overIPv6:
		if addr.ip = addressOf(n.Annotations[nodePublicIPv6]); !addr.ip.Is6() {
			addr.ip = in.ipv6
		}
		problem = "its Linode has no public IPv6 address"
	default:
		addr.ip = privateAddressOf(in, n)
		problem = "its Linode has no private IPv4 address; add one, or give the region a network in the CloudAccount"
	}
	if !addr.ip.IsValid() {
		return nodeAddress{err: errors.New(problem)}
	}
	return addr
}

// instanceOf tries InternalIPs last: they may be a VPN's, and equal the private
// address of another Linode.
func (op *operation) instanceOf(network backendNetwork, n *regions.Node) (in *instance, nameOnly bool) {
	byID := func(id string) *instance {
		e, _ := op.instances.Get(id)
		return e.Value
	}
	if id := instanceID(n); id != "" {
		return byID(id), false
	}
	region := op.Spec.Owner.Region
	stated := append(slices.Clip(n.ExternalIPs), addressOf(n.Annotations[nodePrivateIP]),
		addressOf(n.Annotations[nodePublicIPv6]))
	if in := op.instances.first(addressKeys(region, stated)...); in != nil {
		return in, false
	}
	if in := op.instances.first(region + "/label/" + strings.ToLower(n.Name)); in != nil {
		return in, true
	}
	if network.kind == overVPC {
		for _, ip := range n.InternalIPs {
			if e, ok := op.vpcAddresses.Of(network.vpc).Get(ip.String()); ok {
				return byID(strconv.Itoa(e.Value.instance)), false
			}
		}
	}
	return op.instances.first(addressKeys(region, n.InternalIPs)...), false
}

func privateAddressOf(in *instance, n *regions.Node) (found netip.Addr) {
	if ip := addressOf(n.Annotations[nodePrivateIP]); privateRange.Contains(ip) {
		return ip
	}
	for _, ip := range in.ipv4 {
		if !privateRange.Contains(ip) {
			continue
		}
		// kube-proxy may serve nodePorts on the node's own address only.
		if slices.Contains(n.InternalIPs, ip) {
			return ip
		}
		found = cmp.Or(found, ip)
	}
	return found
}
