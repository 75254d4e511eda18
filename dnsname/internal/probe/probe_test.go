package probe

import (
	"context"
	"errors"
	"net"
	"net/http"
	"net/http/httptest"
	"net/netip"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/spanlb/spanlb/dnsname/internal/records"
)

func TestRanges(t *testing.T) {
	public := Ranges{Public: true}
	for addr, want := range map[string]bool{
		"49.12.0.1": true, "2a01:4f8::1": true,
		"127.0.0.1": false, "::1": false, "0.0.0.0": false, "10.0.0.1": false, "::ffff:10.0.0.1": false,
		"169.254.1.1": false, "100.64.0.1": false, "192.0.2.1": false, "224.0.0.1": false, "255.255.255.255": false,
		"fd00::1": false, "fe80::1": false, "2001:db8::1": false, "64:ff9b::a00:1": false, "2002:a00:1::": false,
	} {
		if got := public.Contains(netip.MustParseAddr(addr)); got != want {
			t.Errorf("public contains %s: %v", addr, got)
		}
	}
	own := Ranges{Others: []netip.Prefix{netip.MustParsePrefix("10.0.0.0/8")}}
	if !own.Contains(netip.MustParseAddr("10.0.0.1")) || own.Contains(netip.MustParseAddr("49.12.0.1")) {
		t.Error("a list without public must hold its own ranges only")
	}
}

func TestHysteresis(t *testing.T) {
	results := map[rune]error{'+': nil, '-': errors.New("refused"), '?': errCannotProbe}
	for sequence, want := range map[string]records.Health{
		"+": records.Up, "-": records.Unprobed, "--": records.Down, "+-+-+-": records.Up, "+--": records.Down,
		"--++": records.Down, "--++-++": records.Down, "--+++": records.Up, "--?": records.Unprobed,
	} {
		var w watch
		for _, r := range sequence {
			w.observe(results[r])
		}
		if w.health != want {
			t.Errorf("after %s health is %d, want %d", sequence, w.health, want)
		}
	}
}

var (
	loopback = Ranges{Others: []netip.Prefix{netip.MustParsePrefix("127.0.0.0/8")}}
	target   = Target{Protocol: "TCP", Addr: netip.MustParseAddrPort("127.0.0.1:1")}
)

// The worst case is an address that stops answering, rather than refusing, just
// after a probe. The clock is synctest's.
func TestSilentAddressIsDownWithinFiveSeconds(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var silent atomic.Bool
		changed := make(chan struct{})
		p := New(loopback, DefaultInterval, func(string) { changed <- struct{}{} })
		p.check = func(ctx context.Context, _ Target) error {
			if silent.Load() {
				<-ctx.Done()
			}
			return ctx.Err()
		}
		next := func() records.Health {
			<-changed
			return p.Watch("web", []Target{target})[target]
		}
		p.Watch("web", []Target{target})
		go p.Run(t.Context())
		next()

		for _, want := range []records.Health{records.Down, records.Up} {
			silent.Store(want == records.Down)
			began := time.Now()
			got := next()
			if got != want || want == records.Down && time.Since(began) >= 5*time.Second {
				t.Errorf("health is %d after %s, want %d", got, time.Since(began), want)
			}
		}
	})
}

func TestOnlyWatchedAndAllowedAddressesAreProbed(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var probes atomic.Int32
		p := New(loopback, time.Second, func(string) {})
		p.check = func(context.Context, Target) error { probes.Add(1); return nil }
		go p.Run(t.Context())
		within := func(targets ...Target) int32 {
			p.Watch("web", targets)
			synctest.Wait()
			probes.Store(0)
			time.Sleep(time.Minute)
			return probes.Load()
		}
		if n := within(target, target); n < 59 || n > 61 {
			t.Errorf("%d probes in a minute, want one a second", n)
		}
		if n := within(Target{Addr: netip.MustParseAddrPort("192.0.2.1:80")}); n != 0 {
			t.Errorf("%d probes of a dropped or forbidden address", n)
		}

		for i := range 5000 {
			many := Target{Addr: netip.AddrPortFrom(target.Addr.Addr(), uint16(i))}
			p.Watch(many.Addr.String(), []Target{many})
		}
		if n := within(); n > 66_000 {
			t.Errorf("%d probes in a minute, want about 1,000 a second", n)
		}
	})
}

func TestCheck(t *testing.T) {
	handler := http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		switch {
		case r.Host != "shop.example.com" || r.TLS != nil && r.TLS.ServerName != r.Host:
			w.WriteHeader(http.StatusMisdirectedRequest)
		case r.RequestURI == "/moved":
			http.Redirect(w, r, "/broken", http.StatusFound)
		case r.RequestURI != "/" && r.RequestURI != "/ok?deep=1" && r.RequestURI != "/@example.invalid/":
			w.WriteHeader(http.StatusServiceUnavailable)
		}
	})
	plain, secure := httptest.NewServer(handler), httptest.NewTLSServer(handler)
	defer plain.Close()
	defer secure.Close()
	passes := func(s *httptest.Server, protocol, path string) bool {
		ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
		defer cancel()
		err := check(ctx, Target{
			Protocol: protocol, Addr: s.Listener.Addr().(*net.TCPAddr).AddrPort(), Host: "shop.example.com", Path: path,
		})
		if errors.Is(err, errCannotProbe) {
			t.Errorf("%s %s: %v", protocol, path, err)
		}
		return err == nil
	}
	for path, want := range map[string]bool{
		"": true, "/ok?deep=1": true, "/moved": true, "@example.invalid/": true, "/broken": false,
	} {
		if passes(plain, "HTTP", path) != want || passes(secure, "HTTPS", path) != want {
			t.Errorf("path %q: want passing = %v", path, want)
		}
	}
	if !passes(plain, "TCP", "") {
		t.Error("an open port fails")
	}
	plain.Close()
	if passes(plain, "TCP", "") {
		t.Error("a closed port passes")
	}
}

func TestTCPProbeWantsTheConnectionKept(t *testing.T) {
	for name, c := range map[string]struct {
		serve  func(*net.TCPConn)
		passes bool
	}{
		"reset at once":        {func(conn *net.TCPConn) { _ = conn.SetLinger(0) }, false},
		"closed at once":       {func(*net.TCPConn) {}, false},
		"greets and hangs up":  {func(conn *net.TCPConn) { _, _ = conn.Write([]byte("220 hello")) }, true},
		"waits for the client": {func(conn *net.TCPConn) { _, _ = conn.Read(make([]byte, 1)) }, true},
	} {
		listener, err := net.ListenTCP("tcp", &net.TCPAddr{IP: net.IPv4(127, 0, 0, 1)})
		if err != nil {
			t.Fatal(err)
		}
		go func() {
			if conn, err := listener.AcceptTCP(); err == nil {
				c.serve(conn)
				conn.Close()
			}
		}()
		err = check(t.Context(), Target{Protocol: "TCP", Addr: listener.Addr().(*net.TCPAddr).AddrPort()})
		if (err == nil) != c.passes {
			t.Errorf("%s: %v", name, err)
		}
		listener.Close()
	}
}
