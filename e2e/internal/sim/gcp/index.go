package gcp

import (
	"cmp"
	"net/netip"
	"slices"
	"strings"

	"github.com/spanlb/spanlb/e2e/internal/sim/lists"
)

// index spares a request from searching all resources. Each list is in the order of the selfLinks.
type index map[indexKey][]Resource

// indexKey has one field set.
type indexKey struct {
	kind string
	// holds is the address of an [Address] or a [ForwardingRule].
	holds netip.Addr
	// uses is a link that [uses] returns.
	uses string
	// guards is a destination of a [Firewall]. The rule is broad if it has none, or a whole range.
	guards netip.Addr
	broad  bool
}

func keysOf(r Resource) []indexKey {
	keys := lists.Map(uses(r), func(link string) indexKey { return indexKey{uses: link} })
	keys = append(keys, indexKey{kind: r.meta().Kind})
	switch r := r.(type) {
	case holder:
		keys = append(keys, indexKey{holds: r.VIP()})
	case *Firewall:
		vips := r.destinations()
		for _, vip := range vips {
			keys = append(keys, indexKey{guards: vip})
		}
		if vips == nil {
			keys = append(keys, indexKey{broad: true})
		}
	}
	return keys
}

// holder is a resource that keeps an address from being given out.
type holder interface{ VIP() netip.Addr }

// destinations returns the single addresses that the rule is for, or nil if it is broad.
func (f *Firewall) destinations() (vips []netip.Addr) {
	for _, text := range f.DestinationRanges {
		prefix := parseRange(text)
		if !prefix.IsSingleIP() {
			return nil
		}
		vips = append(vips, prefix.Addr())
	}
	return vips
}

func searchLink(sorted []Resource, link string) (int, bool) {
	return slices.BinarySearchFunc(sorted, link, func(r Resource, link string) int {
		return strings.Compare(r.meta().SelfLink, link)
	})
}

func (x index) add(r Resource) {
	for _, key := range keysOf(r) {
		if i, found := searchLink(x[key], r.meta().SelfLink); !found {
			x[key] = slices.Insert(x[key], i, r)
		}
	}
}

func (x index) remove(r Resource) {
	for _, key := range keysOf(r) {
		if i, found := searchLink(x[key], r.meta().SelfLink); found {
			if x[key] = slices.Delete(x[key], i, i+1); len(x[key]) == 0 {
				delete(x, key)
			}
		}
	}
}

// indexed returns the resources of one type under any of the keys, oldest first.
func indexed[T Resource](x index, keys ...indexKey) (out []T) {
	for _, key := range keys {
		for _, r := range x[key] {
			if typed, ok := r.(T); ok {
				out = append(out, typed)
			}
		}
	}
	slices.SortFunc(out, func(a, b T) int { return a.meta().serial - b.meta().serial })
	return out
}

// put stores a resource, in place of any with the same link.
func (c *Cloud) put(r Resource) {
	c.drop(r.meta().SelfLink)
	c.resources.put(r)
	c.index.add(r)
}

func (c *Cloud) drop(link string) {
	if old := c.resources[link]; old != nil {
		delete(c.resources, link)
		c.index.remove(old)
	}
}

func (c *Cloud) rulesAt(addr netip.Addr) []*ForwardingRule {
	return indexed[*ForwardingRule](c.index, indexKey{holds: addr})
}

func (c *Cloud) rulesOf(service string) []*ForwardingRule {
	return indexed[*ForwardingRule](c.index, indexKey{uses: service})
}

func (c *Cloud) reserved(addr netip.Addr) *Address {
	return cmp.Or(indexed[*Address](c.index, indexKey{holds: addr})...)
}

func (c *Cloud) guardsOf(vip netip.Addr) []*Firewall {
	near := indexed[*Firewall](c.index, indexKey{guards: vip}, indexKey{broad: true})
	return lists.Filter(near, func(f *Firewall) bool { return f.guards(vip) })
}
