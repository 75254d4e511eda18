// Package inquiry asks a zone's servers whether they still answer with an address.
package inquiry

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/miekg/dns"

	"github.com/spanlb/spanlb/dnsname/internal/probe"
	"github.com/spanlb/spanlb/dnsname/internal/records"
)

const (
	timeout    = 5 * time.Second
	udpTimeout = 1500 * time.Millisecond
)

// Resolver finds servers. *net.Resolver is one.
type Resolver interface {
	LookupNS(ctx context.Context, name string) ([]*net.NS, error)
	LookupNetIP(ctx context.Context, network, host string) ([]netip.Addr, error)
}

// Inquiry is a set of servers to ask.
type Inquiry struct {
	// Servers are host:port. Every address of a host is asked.
	Servers []string
	// Discover, if set, is a name at or below a zone whose NS records name more servers.
	Discover string
	Resolver Resolver
	// Now leaves out the addresses that our own servers keep for when other regions fail.
	Now bool
	// Route53 is set if the servers steer by geoproximity, and so show one query only one region.
	Route53 bool
}

// Answers reports whether any server answers hostname with any of addrs. It returns an error if none does but a server
// could not be queried.
func (in Inquiry) Answers(ctx context.Context, hostname string, addrs []netip.Addr) (bool, error) {
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	discovered, err := in.discover(ctx)
	found, askErr := anyOf(slices.Concat(in.Servers, discovered), func(host string) (bool, error) {
		found, err := anyOf(in.questions(hostname, addrs), func(q question) (bool, error) {
			return in.askHost(ctx, host, q, addrs)
		})
		if err != nil {
			return false, fmt.Errorf("ask DNS server %s: %w", host, err)
		}
		return found, nil
	})
	if found {
		return true, nil
	}
	return false, errors.Join(err, askErr)
}

// Lacking returns a server that answers hostname with none of addrs, or "" if there is none. It returns an error if
// there is none but a server could not be queried.
func (in Inquiry) Lacking(ctx context.Context, hostname string, addrs []netip.Addr) (string, error) {
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	discovered, errs := in.discover(ctx)
	for _, host := range slices.Concat(in.Servers, discovered) {
		found, err := in.askHost(ctx, host, question{name: hostname}, addrs)
		if !found && err == nil {
			return host, nil
		}
		errs = errors.Join(errs, err)
	}
	return "", errs
}

// NotSteering returns one of Servers that does not steer clients, or "". name is any name in the zone. A server that
// cannot be asked is left to the other checks.
func (in Inquiry) NotSteering(ctx context.Context, name string) string {
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	steers := func(o dns.EDNS0) bool {
		subnet, ok := o.(*dns.EDNS0_SUBNET)
		return ok && subnet.SourceScope > 0
	}
	for _, host := range in.Servers {
		servers, _ := in.resolve(ctx, host)
		if found, _ := anyOf(servers, func(at netip.AddrPort) (bool, error) {
			response, err := in.ask(ctx, at, question{name, netip.MustParsePrefix("192.0.2.0/24")}, dns.TypeA)
			return err == nil && (response.IsEdns0() == nil || !slices.ContainsFunc(response.IsEdns0().Option, steers)),
				nil
		}); found {
			return host
		}
	}
	return ""
}

// discover returns the servers of the closest zone that holds the name.
func (in Inquiry) discover(ctx context.Context) ([]string, error) {
	if in.Discover == "" {
		return nil, nil
	}
	for name := in.Discover; strings.Contains(name, "."); _, name, _ = strings.Cut(name, ".") {
		found, err := in.Resolver.LookupNS(ctx, name+".")
		if dnsErr, ok := errors.AsType[*net.DNSError](err); err != nil && (!ok || !dnsErr.IsNotFound) {
			return nil, fmt.Errorf("look up the name servers of %s: %w", name, stableError(err))
		}
		var servers []string
		for _, ns := range found {
			servers = append(servers, net.JoinHostPort(ns.Host, "53"))
		}
		if len(servers) > 0 {
			slices.Sort(servers)
			return servers, nil
		}
	}
	return nil, fmt.Errorf("no NS records found for %s: name the zone's servers with --dns-check-servers", in.Discover)
}

func (in Inquiry) askHost(ctx context.Context, hostPort string, q question, addrs []netip.Addr) (bool, error) {
	servers, err := in.resolve(ctx, hostPort)
	if err != nil {
		return false, stableError(err)
	}
	return anyOf(servers, func(at netip.AddrPort) (bool, error) {
		families := map[uint16]func(netip.Addr) bool{dns.TypeA: netip.Addr.Is4, dns.TypeAAAA: netip.Addr.Is6}
		for qtype, is := range families {
			if !slices.ContainsFunc(addrs, is) {
				continue
			}
			response, err := in.ask(ctx, at, q, qtype)
			if err != nil || records.Overlap(answered(response), addrs) {
				return err == nil, stableError(err)
			}
		}
		return false, nil
	})
}

// resolve leaves out addresses of a family that this machine has no route for,
// as long as the server has another.
func (in Inquiry) resolve(ctx context.Context, hostPort string) ([]netip.AddrPort, error) {
	if literal, err := netip.ParseAddrPort(hostPort); err == nil {
		return []netip.AddrPort{literal}, nil
	}
	host, port, err := net.SplitHostPort(hostPort)
	if err != nil {
		return nil, err
	}
	addrs, err := in.Resolver.LookupNetIP(ctx, "ip", host)
	if err != nil {
		return nil, err
	}
	var servers []netip.AddrPort
	for _, a := range addrs {
		at, err := netip.ParseAddrPort(net.JoinHostPort(a.Unmap().String(), port))
		if err == nil && probe.Routable(at) {
			servers = append(servers, at)
		}
	}
	if len(servers) == 0 {
		return nil, errors.New("no route to any of its addresses")
	}
	slices.SortFunc(servers, netip.AddrPort.Compare)
	return servers, nil
}

// stableError removes the local port from a network error. The text goes into a condition, where every change causes a
// status write.
func stableError(err error) error {
	if op, ok := errors.AsType[*net.OpError](err); ok {
		return op.Err
	}
	if lookup, ok := errors.AsType[*net.DNSError](err); ok && !lookup.IsNotFound {
		return errors.New("the resolver failed")
	}
	return err
}

// anyOf runs f on all items concurrently. If any call returns true, the errors are ignored.
func anyOf[T any](items []T, f func(T) (bool, error)) (bool, error) {
	found, errs := make([]bool, len(items)), make([]error, len(items))
	var wg sync.WaitGroup
	for i, item := range items {
		wg.Go(func() { found[i], errs[i] = f(item) })
	}
	wg.Wait()
	if slices.Contains(found, true) {
		return true, nil
	}
	return false, errors.Join(errs...)
}
