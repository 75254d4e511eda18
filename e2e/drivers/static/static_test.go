// Package static_test runs the static driver against servers on loopback.
package static_test

import (
	"fmt"
	"net"
	"net/http"
	"net/http/httptest"
	"net/netip"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/spanlb/spanlb/e2e/internal/conformance"
	"github.com/spanlb/spanlb/e2e/internal/process"
	"github.com/spanlb/spanlb/providers"
	"github.com/spanlb/spanlb/providers/static"
	"github.com/spanlb/spanlb/regions"
	"github.com/spanlb/spanlb/regions/v1alpha1"
)

func TestConformance(t *testing.T) {
	var nodes []*regions.Node
	for i := range 4 {
		nodes = append(nodes, &regions.Node{Name: fmt.Sprint("lon-", i)})
	}
	conformance.Test(t, func(*testing.T) conformance.Harness {
		return conformance.Harness{
			Provider: static.New(), Region: "lon", Nodes: nodes, OtherRegion: "par",
			OtherNodes: []*regions.Node{{Name: "par-0"}},
			Direct:     true, Patience: time.Minute, MaxWait: 10 * time.Millisecond,
			// With the check off, nothing is dialled.
			Account: providers.Account{Regions: map[string]providers.RegionSettings{
				"lon": {Options: providers.Options{"public-addresses": "192.0.2.1", "health-check": "false"}},
				"par": {Options: providers.Options{"public-addresses": "192.0.2.2", "health-check": "false"}},
			}},
			Reserve: func() ([]string, error) { return []string{"192.0.2.1"}, nil },
		}
	},
		// These need a resource that outlives the process, and the driver makes none.
		"contract/restart", "contract/shared-listing", "contract/long-names", "contract/preserve", "contract/orphan",
		"contract/cancelled",
		"drift", "ownership", "adoption/takes-over", "adoption/other-region", "adoption/two-candidates",
		"crashes", "faults",
		// The balancer's targets and addresses are not spanlb's to see or to change.
		"contract/close", "contract/unknown-mode", "targets/unplaced", "targets/standby", "targets/health",
		"addresses/in-use", "addresses/hold")
}

func ensure(t *testing.T, spec providers.Spec) (providers.Outcome, error) {
	t.Helper()
	driver, err := static.New().Open(providers.Account{Regions: map[string]providers.RegionSettings{
		"lon": {Options: providers.Options{"internal-addresses": "127.0.0.1"}},
	}})
	if err != nil {
		t.Fatal(err)
	}
	spec.Owner, spec.Internal, spec.Targets =
		providers.Owner{Namespace: "shop", Service: "web", Region: "lon"}, true, []*regions.Node{{Name: "a"}}
	return driver.Ensure(t.Context(), spec)
}

func TestHealth(t *testing.T) {
	appliance := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.URL.Path == "/down" {
			w.WriteHeader(http.StatusServiceUnavailable)
		}
	}))
	defer appliance.Close()
	closed, err := process.Reserve(netip.MustParseAddr("127.0.0.1"))
	if err != nil {
		t.Fatal(err)
	}
	defer closed.Release()
	proxy, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	defer proxy.Close()
	go func() {
		if conn, err := proxy.Accept(); err == nil {
			conn.Close()
		}
	}()
	idle := v1alpha1.Port{Protocol: corev1.ProtocolTCP, Port: int32(proxy.Addr().(*net.TCPAddr).Port), NodePort: 30003}
	open := v1alpha1.Port{
		Protocol: corev1.ProtocolTCP, Port: int32(netip.MustParseAddrPort(appliance.Listener.Addr().String()).Port()),
		NodePort: 30001,
	}
	shut := v1alpha1.Port{Protocol: corev1.ProtocolTCP, Port: int32(closed.Port()), NodePort: 30002}
	udp := v1alpha1.Port{Protocol: corev1.ProtocolUDP, Port: shut.Port}

	for name, c := range map[string]struct {
		ports         []v1alpha1.Port
		path, warning string
	}{
		"TCP answers, and UDP is not asked": {ports: []v1alpha1.Port{open, udp}},
		"one port is closed":                {ports: []v1alpha1.Port{open, shut}, warning: "nodePort 30002"},
		"a proxy with no backend hangs up":  {ports: []v1alpha1.Port{open, idle}, warning: "nodePort 30003"},
		"the path answers":                  {ports: []v1alpha1.Port{open}, path: "/up"},
		"the path fails":                    {ports: []v1alpha1.Port{open}, path: "/down", warning: "nodePort 30001"},
		"the path names another port": {
			ports: []v1alpha1.Port{shut}, path: "@" + appliance.Listener.Addr().String() + "/up",
			warning: "nodePort 30002",
		},
	} {
		out, err := ensure(t, providers.Spec{Ports: c.ports, HealthCheck: v1alpha1.HealthCheck{Path: c.path}})
		if err != nil || len(out.Addresses) != 1 || out.Healthy+len(out.Warnings) != 1 ||
			(out.Healthy == 1) != (c.warning == "") || !strings.Contains(fmt.Sprint(out.Warnings), c.warning) {
			t.Errorf("%s: %+v, %v", name, out, err)
		}
	}
}

func TestAServiceCannotListAnothersAddress(t *testing.T) {
	_, err := ensure(t,
		providers.Spec{Reserved: []providers.Reservation{{Prefix: netip.MustParsePrefix("192.0.2.1/32")}}})
	if e := providers.AsError(err); e == nil || e.Reason != providers.ReasonAddressUnavailable {
		t.Errorf("got %v", err)
	}
}
