package conformance

import (
	"bufio"
	"cmp"
	"context"
	"fmt"
	"io"
	"maps"
	"net"
	"net/http"
	"net/netip"
	"runtime"
	"slices"
	"strings"
	"time"

	"github.com/spanlb/spanlb/e2e/internal/wait"
	"github.com/spanlb/spanlb/providers"
)

const (
	requestTimeout = 5 * time.Second
	// samples is how many requests show which backends a balancer uses.
	samples = 12
)

// connection is a client's connection through the balancer.
type connection struct {
	net.Conn
	reader *bufio.Reader
	names  []string
}

func (x *experiment) connect() (*connection, error) {
	ctx, cancel := context.WithTimeout(x.ctx, requestTimeout)
	defer cancel()
	conn, err := x.live.Dial(ctx, "tcp", netip.AddrPortFrom(*x.address.Load(), FrontPort).String())
	if err != nil {
		return nil, err
	}
	b := x.live.Backends
	return &connection{conn, bufio.NewReader(conn), slices.Concat(b.Old.Names[:], b.New.Names[:])}, nil
}

// ask sends one request, and returns the name of the backend that answered.
func (c *connection) ask() (string, error) {
	if err := c.SetDeadline(time.Now().Add(requestTimeout)); err != nil {
		return "", err
	}
	if _, err := io.WriteString(c, "GET / HTTP/1.1\r\nHost: spanlb\r\n\r\n"); err != nil {
		return "", err
	}
	resp, err := http.ReadResponse(c.reader, nil)
	if err != nil {
		return "", err
	}
	defer resp.Body.Close()
	body, err := io.ReadAll(io.LimitReader(resp.Body, 1<<16))
	if i := slices.IndexFunc(c.names, func(name string) bool { return strings.Contains(string(body), name) }); i >= 0 {
		return c.names[i], err
	}
	return "", cmp.Or(err, fmt.Errorf("a reply with status %d came from none of the backends", resp.StatusCode))
}

// ask sends one request on a new connection.
func (x *experiment) ask() (string, error) {
	c, err := x.connect()
	if err != nil {
		return "", err
	}
	defer c.Close()
	return c.ask()
}

// tally counts requests.
type tally struct {
	sent, failed int
	firstErr     error
	// answers is by backend.
	answers map[string]int
}

func newTally() *tally { return &tally{answers: map[string]int{}} }

func (t *tally) add(backend string, err error) {
	if t.sent++; err == nil {
		t.answers[backend]++
		return
	}
	t.failed, t.firstErr = t.failed+1, cmp.Or(t.firstErr, err)
}

func (t *tally) String() string {
	if t.failed == 0 {
		return fmt.Sprintf("none of %d requests failed", t.sent)
	}
	return fmt.Sprintf("%d of %d requests failed, the first with %q", t.failed, t.sent, t.firstErr)
}

// converge drives the balancer until its targets are healthy, and new connections reach these backends and no other.
func (x *experiment) converge(backends ...string) {
	slices.Sort(backends)
	for deadline := time.Now().Add(x.Patience); ; x.pause(0) {
		out, got := x.ensure(x.driver, &x.spec), newTally()
		x.follow(out.Addresses)
		for x.address.Load() != nil && out.Healthy >= len(backends) && got.sent < samples && got.failed == 0 {
			got.add(x.ask())
		}
		answered := slices.Sorted(maps.Keys(got.answers))
		if got.failed == 0 && slices.Equal(answered, backends) {
			return
		}
		if time.Now().After(deadline) {
			x.fatalf("after %s, %d of %d targets are healthy, %s, and %q answered in place of %q (warnings: %v); "+
				"check that firewalls admit this machine to the balancer's port %d, and the balancer to the "+
				"nodes, and that kube-proxy's --nodeport-addresses hold the address that the balancer uses",
				x.Patience, out.Healthy, out.Targets, got, answered, backends, out.Warnings, FrontPort)
		}
	}
}

// follow keeps to one IPv4 address for as long as the balancer has it.
func (x *experiment) follow(addresses []providers.Address) {
	now := x.address.Load()
	i := slices.IndexFunc(addresses, func(a providers.Address) bool { return a.IP.Is4() })
	if i < 0 || now != nil && slices.ContainsFunc(addresses, func(a providers.Address) bool { return a.IP == *now }) {
		return
	}
	if x.Provider.Info().Passthrough {
		x.must(x.live.Announce(x.ctx, addresses[i].IP))
	}
	x.address.Store(&addresses[i].IP)
}

// during sends requests while a change is made, and for some time after it.
func (x *experiment) during(ask func() (string, error), after time.Duration, change func()) *tally {
	got := newTally()
	ctx, stop := context.WithCancel(x.ctx)
	together(
		func() {
			for done := false; !done; done = wait.Sleep(ctx, min(x.live.Watch/50, 100*time.Millisecond)) != nil {
				got.add(ask())
			}
		},
		func() {
			defer stop()
			change()
			x.sleep(after)
		},
	)
	if len(x.failures) > 0 {
		runtime.Goexit() // The change has failed, which ended only its own goroutine.
	}
	return got
}

// across reports whether every request succeeds across a change. They must first do so without the change, or a
// failure could not be put down to it.
func (x *experiment) across(ask func() (string, error), change func()) (bool, string) {
	if before := x.during(ask, x.live.Watch/3, func() {}); before.failed > 0 {
		x.fatalf("even before the change, %s", before)
	}
	got := x.during(ask, x.live.Watch, change)
	return got.failed == 0, fmt.Sprintf("during the change and for %s after it, %s", x.live.Watch, got)
}

// keepsConnection reports whether a connection to the first node outlasts a change.
func (x *experiment) keepsConnection(change func()) (bool, string) {
	x.converge(x.live.Backends.Old.Names[0])
	c, err := x.connect()
	x.must(err)
	defer c.Close()
	holds, evidence := x.across(c.ask, change)
	return holds, "on one connection, " + evidence
}
