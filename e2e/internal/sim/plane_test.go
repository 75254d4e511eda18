package sim_test

import (
	"bufio"
	"crypto/tls"
	"fmt"
	"io"
	"maps"
	"net"
	"net/http"
	"net/http/cookiejar"
	"net/http/httptest"
	"net/netip"
	"strings"
	"testing"
	"time"

	"github.com/spanlb/spanlb/e2e/internal/sim"
	"github.com/spanlb/spanlb/e2e/internal/sim/simtest"
)

// fixture is a plane with port 80 and two healthy backends, a and b.
type fixture struct {
	*simtest.Env
	t        *testing.T
	plane    *sim.Plane
	front    netip.AddrPort
	url      string
	listener sim.Listener
	backends map[string]*simtest.Backend
}

func newFixture(t *testing.T) *fixture {
	t.Parallel()
	r := &fixture{Env: simtest.New(t), t: t, backends: map[string]*simtest.Backend{}}
	addr, err := r.Net.Allocate(sim.IPv4)
	check(t, err)
	r.front = netip.AddrPortFrom(addr, 80)
	r.url = "http://" + r.front.String() + "/"
	r.plane = r.NewPlane("cloud", "north")
	r.listener = sim.Listener{Protocol: sim.TCP, Port: 80, Check: &sim.Check{Protocol: sim.TCP, Interval: time.Second}}
	for _, name := range []string{"a", "b"} {
		s := r.NewServer("cloud", name, "north")
		r.backends[name] = r.Backend(s, 30080)
		r.listener.Targets = append(r.listener.Targets,
			sim.Target{ID: name, Addr: netip.AddrPortFrom(s.PublicIPv4, 30080)})
	}
	return r
}

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// configure applies an edit to a copy of the fixture's listener.
func (r *fixture) configure(edit func(*sim.Listener)) {
	r.t.Helper()
	l := r.listener
	l.Targets, l.Check = append([]sim.Target{}, l.Targets...), new(*l.Check)
	edit(&l)
	check(r.t, r.plane.Configure([]netip.Addr{r.front.Addr()}, []sim.Listener{l}))
}

func unchanged(*sim.Listener) {}

func (r *fixture) waitHealth(a, b sim.Health) {
	r.t.Helper()
	simtest.Becomes(r.t, func() []sim.Health {
		return []sim.Health{r.plane.Health(sim.TCP, 80, "a"), r.plane.Health(sim.TCP, 80, "b")}
	}, []sim.Health{a, b})
}

// wantSpread sends 12 requests and checks the answers by server. Failures count under "".
func (r *fixture) wantSpread(want map[string]int) {
	r.t.Helper()
	if got := r.Spread(r.url, 12); !maps.Equal(got, want) {
		r.t.Errorf("answers came from %v, want %v", got, want)
	}
}

// open opens a connection and sends one request on it. ask sends another on the same connection.
func (r *fixture) open() (ask func() error) {
	conn, err := r.Net.DialBalancer(r.t.Context(), "tcp", r.front.String())
	check(r.t, err)
	r.t.Cleanup(func() { _ = conn.Close() })
	reader := bufio.NewReader(conn)
	ask = func() error {
		if _, err := io.WriteString(conn, "GET / HTTP/1.1\r\nHost: x\r\n\r\n"); err != nil {
			return err
		}
		resp, err := http.ReadResponse(reader, nil)
		if err != nil {
			return err
		}
		return resp.Body.Close()
	}
	check(r.t, ask())
	return ask
}

func (r *fixture) waitCut(ask func() error) {
	r.t.Helper()
	simtest.Eventually(r.t, func() error {
		if ask() == nil {
			return fmt.Errorf("the connection to %s is open", r.front)
		}
		return nil
	})
}

func TestChoiceOfTarget(t *testing.T) {
	for name, tc := range map[string]struct {
		edit func(*sim.Listener)
		want map[string]int
	}{
		"round robin": {unchanged, map[string]int{"a": 6, "b": 6}},
		"weights":     {func(l *sim.Listener) { l.Targets[0].Weight = 3 }, map[string]int{"a": 9, "b": 3}},
		"draining":    {func(l *sim.Listener) { l.Targets[0].Draining = true }, map[string]int{"b": 12}},
		"backup":      {func(l *sim.Listener) { l.Targets[1].Backup = true }, map[string]int{"a": 12}},
		"only backup": {func(l *sim.Listener) { l.Targets[0].Draining, l.Targets[1].Backup = true, true },
			map[string]int{"b": 12}},
		"client admitted": {func(l *sim.Listener) { l.Admit = sim.AllowRanges(netip.MustParsePrefix("127.0.0.0/8")) },
			map[string]int{"a": 6, "b": 6}},
		"client turned out": {func(l *sim.Listener) {
			l.Admit = sim.AllowRanges(netip.MustParsePrefix("192.0.2.0/24"))
		}, map[string]int{"": 12}},
	} {
		t.Run(name, func(t *testing.T) {
			r := newFixture(t)
			r.configure(tc.edit)
			r.waitHealth(sim.Healthy, sim.Healthy)
			r.wantSpread(tc.want)
		})
	}
}

func TestHealthChecksSteerTraffic(t *testing.T) {
	r := newFixture(t)
	r.configure(unchanged)
	r.backends["a"].SetHealthy(false)
	r.waitHealth(sim.Unhealthy, sim.Healthy)
	r.wantSpread(map[string]int{"b": 12})
	r.backends["a"].SetHealthy(true)
	r.configure(func(l *sim.Listener) { l.Targets[1].Unreachable = true })
	r.waitHealth(sim.Healthy, sim.Unhealthy)

	refusing := func(l *sim.Listener) {
		l.Check.Protocol, l.Check.Accept = sim.HTTP, func(status int, _ []byte) bool {
			return status == http.StatusTeapot
		}
	}
	r.configure(refusing)
	r.waitHealth(sim.Unhealthy, sim.Unhealthy)
	r.wantSpread(map[string]int{"": 12})
	r.configure(func(l *sim.Listener) { refusing(l); l.FailOpen = true })
	r.wantSpread(map[string]int{"a": 6, "b": 6})
}

// scriptedCheck makes every health check of target "a" block until the test supplies its result.
func (r *fixture) scriptedCheck(edit func(*sim.Check)) (answer func(pass bool) sim.Health) {
	arrived, statuses := make(chan struct{}), make(chan int)
	server := httptest.NewServer(http.HandlerFunc(func(rw http.ResponseWriter, req *http.Request) {
		select {
		case arrived <- struct{}{}:
		case <-req.Context().Done():
			return
		}
		select {
		case status := <-statuses:
			rw.WriteHeader(status)
		case <-req.Context().Done():
		}
	}))
	r.t.Cleanup(func() { r.Close(); server.Close() })
	r.Net.Route("tcp", netip.AddrPortFrom(r.listener.Targets[0].Addr.Addr(), 32000),
		netip.MustParseAddrPort(server.Listener.Addr().String()))
	r.configure(func(l *sim.Listener) {
		l.Check.Protocol, l.Check.Port, l.Check.Timeout = sim.HTTP, 32000, time.Hour
		edit(l.Check)
	})
	<-arrived
	return func(pass bool) sim.Health {
		statuses <- map[bool]int{true: http.StatusOK, false: http.StatusServiceUnavailable}[pass]
		<-arrived // the next check, so this one has been counted
		return r.plane.Health(sim.TCP, 80, "a")
	}
}

func TestThresholds(t *testing.T) {
	answer := newFixture(t).scriptedCheck(func(c *sim.Check) { c.Rise, c.Fall = 3, 2 })
	const results, want = "-+-+--++-+++", "?HHHHUUUUUUH"
	var got strings.Builder
	for _, result := range results {
		got.WriteByte("?HU"[answer(result == '+')])
	}
	if got.String() != want {
		t.Errorf("results %s gave %s, want %s", results, &got, want)
	}
}

func TestChecksCanCarryProxyHeaderAndTLS(t *testing.T) {
	r := newFixture(t)
	redirect := http.RedirectHandler("/", http.StatusFound)
	for i, server := range []*httptest.Server{httptest.NewServer(redirect), httptest.NewTLSServer(redirect)} {
		t.Cleanup(server.Close)
		r.Net.Route("tcp", r.listener.Targets[i].Addr, netip.MustParseAddrPort(server.Listener.Addr().String()))
	}
	r.configure(func(l *sim.Listener) { l.Check.Protocol = sim.HTTPS })
	r.waitHealth(sim.Unhealthy, sim.Healthy)
	r.configure(func(l *sim.Listener) { l.Check.Protocol = sim.HTTP })
	r.waitHealth(sim.Healthy, sim.Unhealthy)
	r.configure(func(l *sim.Listener) { l.Check.Protocol, l.Check.Proxy = sim.HTTP, 2 })
	r.waitHealth(sim.Unhealthy, sim.Unhealthy)
}

func TestReconfiguringKeepsHealthAndConnections(t *testing.T) {
	r := newFixture(t)
	r.listener.Check.Interval = 100 * time.Hour // only the first check ever runs
	r.configure(func(l *sim.Listener) { l.Targets = l.Targets[:1] })
	r.waitHealth(sim.Healthy, sim.Unknown)
	ask := r.open()
	r.backends["a"].SetHealthy(false)

	r.configure(func(l *sim.Listener) { l.Algorithm = sim.LeastConnections })
	r.waitHealth(sim.Healthy, sim.Healthy)
	r.configure(func(l *sim.Listener) { l.Targets = l.Targets[1:] })
	check(t, ask())

	toB := r.open()
	r.configure(func(l *sim.Listener) { l.Targets, l.CutRemoved = nil, true })
	r.waitCut(toB)
	check(t, r.plane.Configure(nil, nil))
	r.waitCut(ask)
}

func TestProxyProtocolAndTLSTermination(t *testing.T) {
	r := newFixture(t)
	signed, err := sim.SelfSigned("example.com")
	check(t, err)
	for _, protocol := range []sim.Protocol{sim.TCP, sim.HTTP} {
		for version := range 3 {
			r.configure(func(l *sim.Listener) {
				l.Protocol, l.Proxy, l.Certificates = protocol, version, []tls.Certificate{signed.TLS}
			})
			reply := r.WaitReply("https://"+r.front.String()+"/path", "")
			forwarded := reply.Header.Get("X-Forwarded-For") != ""
			if reply.Proxy != version || reply.Path != "/path" || forwarded != (protocol == sim.HTTP) {
				t.Errorf("%s with PROXY version %d: %+v", protocol, version, reply)
			}
		}
	}
}

func TestStickyCookie(t *testing.T) {
	r := newFixture(t)
	r.configure(func(l *sim.Listener) { l.Protocol, l.StickyCookie = sim.HTTP, "route" })
	r.waitHealth(sim.Healthy, sim.Healthy)
	r.wantSpread(map[string]int{"a": 6, "b": 6})
	client := r.Client()
	client.Jar, _ = cookiejar.New(nil)
	servers := map[string]bool{}
	for range 4 {
		resp, err := client.Get(r.url)
		check(t, err)
		server, err := bufio.NewReader(resp.Body).ReadString(',')
		check(t, err)
		check(t, resp.Body.Close())
		servers[server] = true
	}
	if len(servers) != 1 {
		t.Errorf("a client with the cookie reached %v", servers)
	}
}

func TestUDPFlowStaysOnItsTarget(t *testing.T) {
	r := newFixture(t)
	r.configure(func(l *sim.Listener) { l.Protocol, l.Check = sim.UDP, nil })
	exchange := func(conn net.Conn) string {
		check(t, conn.SetDeadline(time.Now().Add(time.Minute)))
		_, err := io.WriteString(conn, "ping")
		check(t, err)
		buf := make([]byte, 100)
		n, err := conn.Read(buf)
		check(t, err)
		return string(buf[:n])
	}
	got := map[string]int{}
	for range 2 {
		conn, err := r.Net.DialBalancer(t.Context(), "udp", r.front.String())
		check(t, err)
		t.Cleanup(func() { _ = conn.Close() })
		got[exchange(conn)+", "+exchange(conn)]++
	}
	if want := map[string]int{"a ping, a ping": 1, "b ping, b ping": 1}; !maps.Equal(got, want) {
		t.Errorf("got %v, want %v", got, want)
	}
}

func TestDeadRegionCutsTraffic(t *testing.T) {
	r := newFixture(t)
	r.configure(func(l *sim.Listener) { l.FailOpen = true })
	r.waitHealth(sim.Healthy, sim.Healthy)
	ask := r.open()
	r.Inject(sim.Fault{Kind: sim.DeadRegion, Region: "south"})
	check(t, ask())

	revive := r.Inject(sim.Fault{Kind: sim.DeadRegion, Provider: "cloud", Region: "north"})
	r.waitCut(ask)
	r.waitHealth(sim.Unhealthy, sim.Unhealthy)
	r.wantSpread(map[string]int{"": 12})
	revive()
	r.WaitReply(r.url, "a")
}

func TestNoTrafficOpensNothing(t *testing.T) {
	env := simtest.NewWith(t, sim.Options{NoTraffic: true})
	addr, err := env.Net.Allocate(sim.IPv4)
	check(t, err)
	plane := env.NewPlane("cloud", "north")
	check(t, plane.Configure([]netip.Addr{addr},
		[]sim.Listener{{Protocol: sim.TCP, Port: 8080, Check: &sim.Check{}, Targets: []sim.Target{{ID: "a"}}}}))
	_, bound := env.Net.Resolve("tcp", netip.AddrPortFrom(addr, 8080))
	if bound || plane.Health(sim.TCP, 8080, "a") != sim.Healthy {
		t.Error("want no socket and a healthy target")
	}
}

func TestLoopbacksDoNotShareAddresses(t *testing.T) {
	seen := map[netip.Addr]bool{}
	for range 40 {
		network := simtest.New(t).Net
		for _, family := range []sim.Family{sim.IPv4, sim.IPv6, sim.IPv4} {
			addr, err := network.Allocate(family)
			check(t, err)
			if seen[addr] || network.Block().Contains(addr) != (family == sim.IPv4) {
				t.Fatalf("block %s gave %s, seen before: %v", network.Block(), addr, seen[addr])
			}
			seen[addr] = true
			network.Release(addr)
		}
	}
}

func TestLoopbackNeverDialsABackendAsSuch(t *testing.T) {
	server := httptest.NewServer(http.NotFoundHandler())
	defer server.Close()
	unrouted := netip.MustParseAddrPort(server.Listener.Addr().String())
	if _, err := simtest.New(t).Net.Dial(t.Context(), "tcp", sim.Destination{AddrPort: unrouted}); err == nil {
		t.Error("a backend without a route was dialled")
	}
}
