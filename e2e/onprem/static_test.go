package onprem

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"net/netip"
	"slices"
	"sync/atomic"
	"testing"

	"github.com/spanlb/spanlb/e2e/internal/must"
	"github.com/spanlb/spanlb/e2e/internal/sandbox"
	"github.com/spanlb/spanlb/e2e/internal/wait"
)

func testStatic(t *testing.T, s *sandbox.Sandbox) {
	var down atomic.Bool
	appliance := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		if down.Load() {
			w.WriteHeader(http.StatusServiceUnavailable)
		}
	}))
	defer appliance.Close()
	at := netip.MustParseAddrPort(appliance.Listener.Addr().String())

	must.OK(t, s.AddNodes(t.Context(), sandbox.Node{Name: "lon-1", Region: "lon"}))
	a := newApp(t, s, "static", "lon-1", "ams-1")
	// The manual's entries are for a Service that does not exist, so they are never dialled.
	a.apply(manual(t, "static.yaml") + "        internal-addresses.static/web: " + at.Addr().String())
	a.expose(fmt.Sprintf("externalTrafficPolicy: Local, ports: [{port: %d}]", at.Port()), `spanlb.dev/internal: "true"`,
		`spanlb.dev/health-check-path: /up`)
	only := netip.PrefixFrom(at.Addr(), at.Addr().BitLen())
	a.published(only)
	a.published(netip.MustParsePrefix("10.1.0.0/24"))

	down.Store(true)
	a.awaitCondition(at.String() + " fails its health check")
	wait.Eventually(t, func() error {
		answer := a.lookup()
		return wait.That(!slices.Contains(answer, at.Addr()), "the name has %v", answer)
	})
	down.Store(false)
	a.published(only)
	a.delete()
}
