package probe

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"net"
	"net/http"
	"net/netip"
	"net/url"
	"os"
	"strings"
	"syscall"
	"time"
)

// Target is one way to check one address.
type Target struct {
	// Protocol is TCP, HTTP or HTTPS.
	Protocol   string
	Addr       netip.AddrPort
	Host, Path string
	// Region is the same for addresses that are likely to fail together.
	Region string
}

// resetWithin is how long to wait for a proxy with no backend to close the connection.
const resetWithin = 250 * time.Millisecond

// errCannotProbe marks a local failure, which says nothing about the target's health.
var errCannotProbe = errors.New("cannot probe from here")

// Routable reports whether this machine has a route to addr. It sends nothing.
func Routable(addr netip.AddrPort) bool {
	conn, err := net.DialUDP("udp", nil, net.UDPAddrFromAddrPort(addr))
	if err != nil {
		return false
	}
	_ = conn.Close()
	return true
}

func check(ctx context.Context, t Target) error {
	var err error
	if t.Protocol == "HTTP" || t.Protocol == "HTTPS" {
		err = get(ctx, t)
	} else {
		err = connect(ctx, t)
	}
	if err != nil && (errors.Is(err, syscall.EMFILE) || errors.Is(err, syscall.EADDRNOTAVAIL) || !Routable(t.Addr)) {
		return fmt.Errorf("%w: %w", errCannotProbe, err)
	}
	return err
}

// connect opens a TCP connection. It also fails if the peer closes at once without sending data, as a proxy with no
// live backend does: some send a reset, and HAProxy closes normally. An open but idle connection passes, since most
// servers wait for the client to send first.
func connect(ctx context.Context, t Target) error {
	began := time.Now()
	conn, err := (&net.Dialer{KeepAlive: -1}).DialContext(ctx, "tcp", t.Addr.String())
	if err != nil {
		return err
	}
	defer conn.Close()
	// A reset takes one more round trip to arrive.
	until := time.Now().Add(time.Since(began) + resetWithin)
	if deadline, ok := ctx.Deadline(); ok && deadline.Before(until) {
		until = deadline
	}
	if err = conn.SetReadDeadline(until); err == nil {
		_, err = conn.Read(make([]byte, 1))
	}
	if err == nil || errors.Is(err, os.ErrDeadlineExceeded) {
		return nil
	}
	return fmt.Errorf("the connection was accepted and dropped: %w", err)
}

// get follows no redirect and uses no proxy, so whatever the Service's author
// wrote as host and path, only the published address is reached.
func get(ctx context.Context, t Target) error {
	u, err := url.ParseRequestURI("/" + strings.TrimPrefix(t.Path, "/"))
	if err != nil {
		return fmt.Errorf("%w: %w", errCannotProbe, err)
	}
	u.Scheme, u.Host = strings.ToLower(t.Protocol), t.Addr.String()
	req := &http.Request{
		Method: http.MethodGet, URL: u, Host: t.Host, Header: http.Header{"User-Agent": {"spanlb-dns-probe"}},
	}
	transport := &http.Transport{
		// Use ctx here. With its own context, the transport would keep dialling after the request has timed out.
		DialContext: func(_ context.Context, network, addr string) (net.Conn, error) {
			conn, err := (&net.Dialer{KeepAlive: -1}).DialContext(ctx, network, addr)
			if err == nil {
				context.AfterFunc(ctx, func() { _ = conn.Close() })
			}
			return conn, err
		},
		DisableKeepAlives:      true,
		MaxResponseHeaderBytes: 64 << 10,
		// The certificate is usually for the customer's own name, which is not known here.
		TLSClientConfig: &tls.Config{ServerName: t.Host, InsecureSkipVerify: true},
	}
	resp, err := transport.RoundTrip(req.WithContext(ctx))
	if err != nil {
		return err
	}
	_ = resp.Body.Close()
	if resp.StatusCode < 200 || resp.StatusCode >= 400 {
		return fmt.Errorf("HTTP status %d", resp.StatusCode)
	}
	return nil
}
