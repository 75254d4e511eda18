package geo

import (
	"net/netip"
	"sync/atomic"
)

// Client is what is known of a client's place. The zero Client cannot be placed.
type Client struct {
	// Region, as provider/name, is set if the operator has mapped the client's range to one.
	Region string
	At     Point
}

// Locator places clients by the operator's ranges, or else by a database.
type Locator struct {
	v4, v6   node
	database atomic.Pointer[database]
}

// node is a network in a binary tree, with a child for each value of the next bit.
type node struct {
	children [2]*node
	client   *Client
}

// Map says where the clients of a range are. The narrowest range wins. Call it before the first Locate.
func (l *Locator) Map(clients netip.Prefix, to Client) {
	n, addr := l.root(clients.Addr())
	for i := range clients.Bits() {
		child := &n.children[bit(&addr, i)]
		if *child == nil {
			*child = &node{}
		}
		n = *child
	}
	n.client = &to
}

// Ready reports whether any client can be placed.
func (l *Locator) Ready() bool { return l.database.Load() != nil || l.v4 != node{} || l.v6 != node{} }

// Locate places a client. The same holds for every address that shares the first scope bits with it, so a resolver may
// cache the answer for all of them. The scope is never 0, which would include the other family.
func (l *Locator) Locate(client netip.Addr) (_ Client, scope int) {
	n, addr := l.root(client)
	var mapped *Client
	for ; n != nil; scope++ {
		if n.client != nil {
			mapped = n.client
		}
		if n.children == [2]*node{} {
			break
		}
		n = n.children[bit(&addr, scope)]
	}
	if mapped != nil {
		return *mapped, max(scope, 1)
	}
	at, bits := l.database.Load().locate(client)
	return Client{At: at}, max(scope, bits, 1)
}

// root returns the tree of an address's family, and its bytes from index 0.
func (l *Locator) root(a netip.Addr) (*node, [16]byte) {
	b := a.As16()
	if a.Is4() {
		return &l.v4, [16]byte{b[12], b[13], b[14], b[15]}
	}
	return &l.v6, b
}

func bit(addr *[16]byte, i int) byte { return addr[i/8] >> (7 - i%8) & 1 }
