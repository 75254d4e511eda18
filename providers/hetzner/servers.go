package hetzner

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/hetznercloud/hcloud-go/v2/hcloud"

	"github.com/spanlb/spanlb/providers/internal/listing"
	"github.com/spanlb/spanlb/regions"
)

// providedBy is the label with which Hetzner's controller marks dedicated servers.
const providedBy = "instance.hetzner.cloud/provided-by"

// server holds the fields by which a node is matched to a cloud server.
type server struct {
	id       int64
	location string
	keys     []string
}

// nodeMatch is a node's target, or why it has none.
type nodeMatch struct {
	key targetKey
	err error
}

var errNoServer = errors.New(
	"no server of the project has its name or address; set the annotation spanlb.dev/instance-id")

func newServers(api *hcloud.Client) *listing.Cache[*server] {
	return listing.New(listing.Source[*server]{
		ID:   func(s *server) string { return idText(s.id) },
		Keys: func(s *server) []string { return s.keys },
		List: listAllPages("servers",
			func(ctx context.Context, page hcloud.ListOpts) ([]*server, *hcloud.Response, error) {
				found, resp, err := api.Server.List(ctx, hcloud.ServerListOpts{ListOpts: page, Sort: sortByID})
				return mapSlice(found, serverOf), resp, err
			}),
	})
}

func serverOf(s *hcloud.Server) *server {
	out := &server{id: s.ID, keys: []string{nameKey(strings.ToLower(s.Name))}}
	if s.Location != nil {
		out.location = s.Location.Name
	}
	addresses := []netip.Addr{addrOf(s.PublicNet.IPv4.IP), addrOf(s.PublicNet.IPv6.IP)}
	for _, n := range s.PrivateNet {
		addresses = append(addresses, addrOf(n.IP))
	}
	for _, ip := range addresses {
		if ip.IsValid() {
			out.keys = append(out.keys, addressBlock(ip).String())
		}
	}
	return out
}

// addressBlock returns the unit in which Hetzner assigns addresses: one IPv4 address, or an IPv6 /64.
func addressBlock(ip netip.Addr) netip.Prefix {
	return netip.PrefixFrom(ip, min(ip.BitLen(), 64)).Masked()
}

// matchNodes lists servers only if a node does not carry its server's id.
func (op *operation) matchNodes(ctx context.Context) error {
	searched := op.matchCached()
	if len(searched) == 0 {
		return nil
	}
	if err := op.servers.Sync(ctx, time.Now().Add(-inventoryTTL)); err != nil {
		return err
	}
	op.matchCached()
	isNew := func(n *regions.Node) bool {
		return op.nodes[n].err != nil && n.Region.Name != "" && !op.nodesWithoutServer.has(n.Name)
	}
	if !slices.ContainsFunc(searched, isNew) {
		return nil
	}
	if err := op.servers.Sync(ctx, op.Spec.Since); err != nil {
		return err
	}
	op.matchCached()
	for _, n := range searched {
		if isNew(n) && op.servers.Synced(time.Now().Add(-maxLabelAge)) {
			op.nodesWithoutServer.put(n.Name, struct{}{})
		}
	}
	return nil
}

// matchCached matches the nodes that have no server id against the cached servers, and returns those nodes.
func (op *operation) matchCached() (searched []*regions.Node) {
	op.nodes = map[*regions.Node]nodeMatch{}
	for _, nodes := range [][]*regions.Node{op.Spec.Targets, op.Spec.Standby, op.Spec.Unplaced} {
		for _, n := range nodes {
			if _, done := op.nodes[n]; !done && !isDedicated(n) && n.InstanceID == "" && serverID(n) == 0 {
				op.nodes[n], searched = op.searchServers(n), append(searched, n)
			}
		}
	}
	op.serversUnlisted = len(searched) > 0 && !op.servers.Synced(time.Time{}) && op.servers.Len() == 0
	return searched
}

// matchNode returns a node's target. For a node that has no server id, matchCached must have run.
func (op *operation) matchNode(n *regions.Node) nodeMatch {
	if m, searched := op.nodes[n]; searched {
		return m
	}
	if isDedicated(n) {
		return op.matchDedicated(n)
	}
	if id := serverID(n); id != 0 {
		return nodeMatch{key: makeKey(byServer, idText(id))}
	}
	return nodeMatch{err: errors.New("its annotation spanlb.dev/instance-id is not a server's id")}
}

func isDedicated(n *regions.Node) bool {
	id := cmp.Or(n.InstanceID, n.ProviderID)
	bare, isCloud := strings.CutPrefix(id, "hcloud://")
	return strings.HasPrefix(id, "hrobot://") || strings.HasPrefix(bare, "bm-") ||
		n.InstanceID == "" && !isCloud && n.Labels[providedBy] == "robot"
}

// serverID returns the cloud server's id from a node's providerID or instance-id annotation, or 0.
func serverID(n *regions.Node) int64 {
	bare, isCloud := strings.CutPrefix(cmp.Or(n.InstanceID, n.ProviderID), "hcloud://")
	if !isCloud && n.InstanceID == "" {
		return 0
	}
	id, err := strconv.ParseInt(bare, 10, 64)
	if err != nil {
		return 0
	}
	return max(id, 0)
}

// matchDedicated gives a dedicated server's public address, or its vSwitch one.
func (op *operation) matchDedicated(n *regions.Node) nodeMatch {
	candidates, lacks := slices.Concat(n.ExternalIPs, n.InternalIPs), "a public IPv4 address"
	if op.net.privateTargets {
		candidates, lacks = n.InternalIPs, "a private IPv4 address on a vSwitch as its InternalIP"
	}
	for _, ip := range candidates {
		if ip.Is4() && ip.IsPrivate() == op.net.privateTargets {
			return nodeMatch{key: makeKey(byIP, ip.String())}
		}
	}
	return nodeMatch{err: errors.New("a dedicated server needs " + lacks)}
}

// searchServers tries the node's public addresses, then its name, and its private addresses last: a private address may
// be a VPN's, and also belong to another server in Hetzner's network.
func (op *operation) searchServers(n *regions.Node) nodeMatch {
	var public, private []string
	for _, ip := range slices.Concat(n.ExternalIPs, n.InternalIPs) {
		if ip.IsPrivate() {
			private = append(private, addressBlock(ip).String())
		} else {
			public = append(public, addressBlock(ip).String())
		}
	}
	for _, key := range slices.Concat(public, []string{nameKey(n.Name)}, private) {
		found := op.servers.Find(key)
		if len(found) != 1 {
			continue
		}
		s := found[0].Value
		if s.location != op.Spec.Owner.Region && s.location != "" {
			return nodeMatch{err: fmt.Errorf("its server is in %s; correct the node's region label", s.location)}
		}
		return nodeMatch{key: makeKey(byServer, idText(s.id))}
	}
	return nodeMatch{err: errNoServer}
}
