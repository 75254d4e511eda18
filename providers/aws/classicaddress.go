package aws

import (
	"context"
	"errors"
	"net"
	"net/netip"
	"net/url"
	"slices"
	"time"

	"github.com/spanlb/spanlb/providers"
	"github.com/spanlb/spanlb/providers/internal/engine"
)

// AWS changes a Classic Load Balancer's addresses as it scales, and shows them only in DNS.

const (
	// refreshInterval is half of the TTL of the balancer's name.
	refreshInterval  = 30 * time.Second
	resolveTimeout   = 3 * time.Second
	reasonUnresolved = "NameUnresolved"
)

// resolution is what DNS has said about a balancer's name.
type resolution struct {
	hostname string
	// addresses are those of the last answer that had any.
	addresses []providers.Address
	// failed is set if the last query gave no address, and unknown if its answer was that the name has none.
	failed, unknown bool
}

func newResolver(server, endpoint string) *net.Resolver {
	// An API on this machine is a simulator, whose names no real DNS server knows.
	if u, err := url.Parse(endpoint); err == nil && server == "" {
		if at, err := netip.ParseAddrPort(u.Host); err == nil && at.Addr().IsLoopback() {
			server = u.Host
		}
	}
	if server == "" {
		return net.DefaultResolver
	}
	return &net.Resolver{PreferGo: true, Dial: func(ctx context.Context, network, _ string) (net.Conn, error) {
		return new(net.Dialer).DialContext(ctx, network, server)
	}}
}

// resolve asks for a name's addresses, once in an operation.
func (op *operation) resolve(ctx context.Context, hostname string) {
	r := &op.Memory.resolution
	if r.hostname != hostname {
		*r = resolution{hostname: hostname}
	} else if op.resolved || hostname == "" {
		return
	}
	op.resolved = true
	ctx, cancel := context.WithTimeout(ctx, resolveTimeout)
	defer cancel()
	// The final dot keeps the Pod's search domains out.
	found, err := op.resolver.LookupNetIP(ctx, "ip4", hostname+".")
	// A filtering resolver answers 0.0.0.0 for a name that it blocks.
	ips := slices.DeleteFunc(each(found, netip.Addr.Unmap), netip.Addr.IsUnspecified)
	dnsErr, _ := errors.AsType[*net.DNSError](err)
	if r.failed, r.unknown = len(ips) == 0, value(dnsErr).IsNotFound; !r.failed {
		r.addresses = proxyAddresses(ips)
	}
}

func (op *operation) resolveName(ctx context.Context) error {
	op.resolve(ctx, value(op.lb.DNSName))
	return nil
}

// refreshAddresses runs before any request, so that addresses are followed while the API fails. It ends the operation
// if that is all there is to do: no resync is due since the balancer last matched the spec, or it is still new.
func (op *operation) refreshAddresses(ctx context.Context) error {
	r, match := &op.Memory.resolution, op.Memory.match
	if op.resolve(ctx, r.hostname); match.isOf(op.Spec) {
		age := time.Since(match.at)
		// A name that is gone suggests that the balancer is too.
		refresh := op.Spec.Routine && !op.Spec.Since.After(match.at) && age < maxCacheAge && !r.unknown
		if refresh || len(r.addresses) == 0 && r.unknown && age < fullReadInterval {
			op.skipped = true
			op.Defer(op.missingAddresses())
			return engine.ErrDone
		}
	}
	op.Memory.match = nil
	return nil
}

func (op *operation) awaitAddresses(context.Context) error {
	op.recordMatch()
	return op.TryDefer(op.missingAddresses())
}

// missingAddresses returns why the operation must be repeated, if the name has never resolved. A published balancer is
// not held up by a broken resolver: the orchestrator keeps its addresses from before the restart.
func (op *operation) missingAddresses() error {
	switch r := op.Memory.resolution; {
	case len(r.addresses) > 0:
	case r.unknown:
		return providers.Working(longWait, "waiting for the balancer's name to resolve")
	case !op.Spec.Published:
		return &providers.Error{Kind: providers.KindNeedsUser, Problem: r.problem()}
	}
	return nil
}

func (r resolution) problem() providers.Problem {
	return providers.Problemf(reasonUnresolved, "%s does not resolve, so changes of its addresses are not followed: "+
		"check the controller's DNS, or the account option %s", r.hostname, dnsServer.Key)
}

// addResolved completes the outcome for a Classic Load Balancer that serves.
func (op *operation) addResolved(out *providers.Outcome) {
	r := op.Memory.resolution
	if !op.Serving() || out.Closed || !isClassicID(out.ID) || out.Hostname != r.hostname {
		return
	}
	if out.Addresses, out.Refresh = r.addresses, refreshInterval; r.failed {
		out.Warnings = append(slices.Clone(out.Warnings), r.problem())
	}
}
