package machines

import "net/netip"

// The ranges of the addresses that are given out.
const (
	// PrivateRange is for the nodes of every provider but Linode.
	PrivateRange = "10.0.0.0/16"
	PodRangeIPv4 = "10.244.0.0/14"
	PodRangeIPv6 = "fd00:10:244::/64"
)

// pool maps numbers to addresses.
type pool struct {
	// base is the address that the numbers are added to.
	base netip.Addr
	size int
	// at is the byte that takes the low part of a number.
	at int
	// within is the range in which a Node's existing address counts as one of this pool's kind.
	within netip.Prefix
}

// perBlock leaves out the ends of each /24, which clouds keep for themselves.
const perBlock = 240

func newPool(base string, blocks, at int, within string) pool {
	return pool{base: netip.MustParseAddr(base), size: blocks * perBlock, at: at, within: netip.MustParsePrefix(within)}
}

var (
	publicIPv4  = newPool("198.18.0.0", 256, 3, "0.0.0.0/0")
	publicIPv6  = newPool("2001:db8:ffff::1", 256, 7, "::/0") // a /64 each
	privateIPv4 = newPool("10.0.1.0", 200, 3, "0.0.0.0/0")
	linodeIPv4  = newPool("192.168.128.0", 127, 3, "192.168.128.0/17") // NodeBalancers have the last block
	podIPv4     = newPool("10.244.0.0", 1024, 3, PodRangeIPv4)
	podIPv6     = newPool("fd00:10:244::", 1024, 15, PodRangeIPv6)
)

func privateRange(provider string) pool {
	if provider == "linode" {
		return linodeIPv4
	}
	return privateIPv4
}

func (p pool) contains(a netip.Addr) bool { return p.within.Contains(a) }

func (p pool) address(n int) netip.Addr {
	bytes, block := p.base.AsSlice(), n/perBlock
	bytes[p.at] += byte(10 + n%perBlock)
	bytes[p.at-1] += byte(block)
	bytes[p.at-2] += byte(block >> 8)
	a, _ := netip.AddrFromSlice(bytes)
	return a
}

// addressBook hands out a pool's addresses in rotation, so that a new Pod or node does not get an
// address that was just released.
type addressBook struct {
	next  map[pool]int
	taken map[netip.Addr]bool
}

func newAddressBook() addressBook {
	return addressBook{next: map[pool]int{}, taken: map[netip.Addr]bool{}}
}

// take returns the zero value when the pool is used up.
func (b addressBook) take(p pool) netip.Addr {
	for range p.size {
		a := p.address(b.next[p])
		b.next[p] = (b.next[p] + 1) % p.size
		if !b.taken[a] {
			b.taken[a] = true
			return a
		}
	}
	return netip.Addr{}
}

func (b addressBook) release(addresses []netip.Addr) {
	for _, a := range addresses {
		delete(b.taken, a)
	}
}
