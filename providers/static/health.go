package static

import (
	"cmp"
	"context"
	"errors"
	"net"
	"net/http"
	"net/netip"
	"os"
	"slices"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/spanlb/spanlb/providers"
	"github.com/spanlb/spanlb/regions/v1alpha1"
)

const (
	reasonUnreachable = "BalancerUnreachable"

	defaultTimeout = 3 * time.Second
	// maxTimeout keeps a Service's annotation from holding the account's workers.
	maxTimeout        = 5 * time.Second
	maxParallelChecks = 64
	// resetWithin allows for a round trip to the site, and for a proxy to try its backends.
	resetWithin = 400 * time.Millisecond
)

// directTransport uses no proxy, follows no redirect and keeps no connection.
var directTransport = &http.Transport{DisableKeepAlives: true}

// check returns a problem for each address that fails on one of the Service's TCP ports. Other protocols cannot be
// checked by connecting.
func check(ctx context.Context, addresses []netip.Addr, spec providers.Spec) []providers.Problem {
	timeout := min(cmp.Or(spec.HealthCheck.Timeout.Duration, defaultTimeout), maxTimeout)
	ports := slices.DeleteFunc(slices.Clone(spec.Ports), func(p v1alpha1.Port) bool { return !isTCP(p) })
	passed := make([][]bool, len(addresses))
	var group errgroup.Group
	group.SetLimit(maxParallelChecks)
	for i, ip := range addresses {
		passed[i] = make([]bool, len(ports))
		for j, port := range ports {
			group.Go(func() error {
				passed[i][j] = answers(ctx, netip.AddrPortFrom(ip, uint16(port.Port)), spec.HealthCheck.Path, timeout)
				return nil
			})
		}
	}
	_ = group.Wait() // No check returns an error.
	var failures []providers.Problem
	for i, ip := range addresses {
		if j := slices.Index(passed[i], false); j >= 0 {
			failures = append(failures, providers.Problemf(reasonUnreachable,
				"%s fails its health check; have the site's balancer pass it to nodePort %d or, if the controller "+
					"has no route there, set the account's option %s to false",
				netip.AddrPortFrom(ip, uint16(ports[j].Port)), ports[j].NodePort, optHealthCheck.site.Key))
		}
	}
	return failures
}

// staysOpen is false if the peer closes the connection at once without sending data, as a proxy with no live backend
// does.
func staysOpen(conn net.Conn) bool {
	defer conn.Close()
	_ = conn.SetReadDeadline(time.Now().Add(resetWithin)) // If this fails, so does the read.
	_, err := conn.Read(make([]byte, 1))
	return err == nil || errors.Is(err, os.ErrDeadlineExceeded)
}

// answers reports whether a TCP connection stays open or, given a path, whether a GET returns a status below 400.
func answers(ctx context.Context, to netip.AddrPort, path string, timeout time.Duration) bool {
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	if path == "" {
		conn, err := new(net.Dialer).DialContext(ctx, "tcp", to.String())
		return err == nil && staysOpen(conn)
	}
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, "http://"+to.String()+path, nil)
	// The path comes from a Service's annotation, and must not be able to change the host.
	if err != nil || request.URL.Host != to.String() {
		return false
	}
	response, err := directTransport.RoundTrip(request)
	if err != nil {
		return false
	}
	defer response.Body.Close()
	return response.StatusCode < http.StatusBadRequest
}
