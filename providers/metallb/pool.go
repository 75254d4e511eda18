package metallb

import (
	"context"
	"net/netip"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/spanlb/spanlb/providers"
)

// pool is what the driver reads of an IPAddressPool.
type pool struct {
	Metadata struct{ Name string }
	Spec     struct{ Addresses []string }
	// The counts are nil until MetalLB has written them.
	Status struct{ AvailableIPv4, AvailableIPv6 *int64 }
}

func (a api) pools(ctx context.Context, namespace string) ([]pool, error) {
	all, err := list[pool](ctx, a, metalLBPath(namespace, "ipaddresspools"), metav1.ListOptions{})
	switch {
	case apierrors.IsNotFound(err):
		return nil, providers.NeedsUser(reasonNotInstalled, "the cluster has no IPAddressPool type; install MetalLB")
	case err != nil:
		return nil, driverError(err, "listing the IPAddressPools of "+namespace)
	}
	return all, nil
}

func (p pool) holds(ip netip.Addr) bool {
	return slices.ContainsFunc(p.Spec.Addresses, func(text string) bool {
		if first, last, ok := parseRange(text); ok {
			return first.Compare(ip) <= 0 && ip.Compare(last) <= 0
		}
		network, _ := netip.ParsePrefix(strings.TrimSpace(text)) // MetalLB ignores a bad one too.
		return network.Contains(ip)
	})
}

func parseRange(text string) (first, last netip.Addr, ok bool) {
	from, to, _ := strings.Cut(text, "-")
	first, _ = netip.ParseAddr(strings.TrimSpace(from))
	last, _ = netip.ParseAddr(strings.TrimSpace(to))
	return first, last, first.IsValid() && first.BitLen() == last.BitLen()
}

func (p pool) has(family corev1.IPFamily) bool {
	return slices.ContainsFunc(p.Spec.Addresses, func(text string) bool {
		return strings.Contains(text, ":") == (family == corev1.IPv6Protocol)
	})
}

func (p pool) exhausted(family corev1.IPFamily) bool {
	free := p.Status.AvailableIPv4
	if family == corev1.IPv6Protocol {
		free = p.Status.AvailableIPv6
	}
	return free != nil && *free == 0
}

func familyOf(ip netip.Addr) corev1.IPFamily {
	if ip.Is4() {
		return corev1.IPv4Protocol
	}
	return corev1.IPv6Protocol
}
