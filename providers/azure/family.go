package azure

import (
	"cmp"
	"maps"
	"net/netip"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"

	"github.com/spanlb/spanlb/providers"
)

// family is an IP version. Each has its own frontend, pool, rules and security rules.
type family int

const (
	ipv4 family = iota
	ipv6
)

var families = []family{ipv4, ipv6}

type byFamily[T any] [2]T

// String is the name that both Kubernetes and Azure use.
func (f family) String() string { return [...]string{"IPv4", "IPv6"}[f] }

// name is that of the family's frontend and pool.
func (f family) name() string { return strings.ToLower(f.String()) }

func familyNamed(version string) family {
	if strings.EqualFold(version, ipv6.String()) {
		return ipv6
	}
	return ipv4
}

func familyOf(ip netip.Addr) family {
	if ip.Is6() {
		return ipv6
	}
	return ipv4
}

func familiesOf(spec providers.Spec) []family {
	if len(spec.Families) == 0 {
		return []family{ipv4}
	}
	return where(families, func(f family) bool { return slices.Contains(spec.Families, corev1.IPFamily(f.String())) })
}

// where returns a new slice of the items that pass the test.
func where[T any](items []T, test func(T) bool) (found []T) {
	for _, item := range items {
		if test(item) {
			found = append(found, item)
		}
	}
	return found
}

// first returns the first item that passes the test, or else the zero value and false.
func first[T any](items []T, test func(T) bool) (found T, ok bool) {
	if i := slices.IndexFunc(items, test); i >= 0 {
		return items[i], true
	}
	return found, false
}

func appendNew[T comparable](items []T, item T) []T {
	if slices.Contains(items, item) {
		return items
	}
	return append(items, item)
}

func sortedKeys[K cmp.Ordered, V any](m map[K]V) []K { return slices.Sorted(maps.Keys(m)) }
