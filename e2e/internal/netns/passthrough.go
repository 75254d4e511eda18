package netns

import (
	"context"
	"fmt"
	"net"
	"net/netip"
	"slices"
	"sync"
	"syscall"

	"github.com/spanlb/spanlb/e2e/internal/sim"
)

// edgeAddresses are where passthrough connections come from. They lie outside the Pods' ranges, so kube-proxy treats
// them as clients from outside the cluster.
var edgeAddresses = []netip.Addr{netip.MustParseAddr("192.168.254.1"), netip.MustParseAddr("2001:db8:fffd::1")}

// edge is a namespace whose only route leads to one node. In the root namespace, a packet for a balancer's address
// would come back to the balancer.
type edge struct {
	mu     sync.Mutex
	host   *Host
	vips   []netip.Addr
	closed bool
}

// passThrough connects to a balancer's own address and port on a node.
func (r *Runtime) passThrough(ctx context.Context, network string, to sim.Destination) (net.Conn, error) {
	r.mu.Lock()
	n := r.nodeAt[to.Addr()]
	r.mu.Unlock()
	if n == nil {
		return nil, fmt.Errorf("dial %s %s: %w", network, to, syscall.EHOSTUNREACH)
	}
	from, err := n.edge.open(n.Namespace, to.VIP)
	if err != nil {
		return nil, err
	}
	return from.Dial(ctx, network, netip.AddrPortFrom(to.VIP, to.Port()).String())
}

// open also gives the node a local route for the address, as GCP's guest agent does. With it the node answers health
// checks, and refuses what kube-proxy does not take.
func (e *edge) open(node *Namespace, vip netip.Addr) (_ *Host, err error) {
	e.mu.Lock()
	defer e.mu.Unlock()
	if e.closed {
		return nil, syscall.EHOSTUNREACH
	}
	if e.host == nil {
		if e.host, err = NewHost(node, edgeAddresses...); err != nil {
			return nil, err
		}
	}
	if !slices.Contains(e.vips, vip) {
		if err := node.IP(each("route replace local %s dev lo", []netip.Addr{vip})...); err != nil {
			return nil, err
		}
		e.vips = append(e.vips, vip)
	}
	return e.host, nil
}

func (e *edge) close() {
	e.mu.Lock()
	defer e.mu.Unlock()
	if e.closed = true; e.host != nil {
		_ = e.host.Close() // closing a namespace's descriptor does not fail
	}
}
