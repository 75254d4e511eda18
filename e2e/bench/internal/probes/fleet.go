package probes

import (
	"encoding/json"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"strconv"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/spanlb/spanlb/e2e/internal/build"
	"github.com/spanlb/spanlb/e2e/internal/sandbox"
	"github.com/spanlb/spanlb/regions/v1alpha1"
)

// Each Service has one address in each region.
const (
	Regions   = 5
	services  = 4000
	Addresses = Regions * services
	port      = 8053
)

func hostname(service int) string { return sandbox.Hostname("default", "s"+strconv.Itoa(service)) }

func address(region, service int) string {
	return fmt.Sprintf("127.%d.%d.%d", 96+region, service>>8, service&0xff)
}

// The ranges of the first region's addresses, and of all.
const firstRegion, allRegions = "127.96.0.0/16", "127.96.0.0/13"

// accept stands for the balancers: it keeps each connection open until the client closes it.
func accept(listener net.Listener) {
	for {
		conn, err := listener.Accept()
		if err != nil {
			return
		}
		go func() {
			_, _ = conn.Read(make([]byte, 1))
			_ = conn.Close()
		}()
	}
}

func balancers() *v1alpha1.RegionalBalancerList {
	list := &v1alpha1.RegionalBalancerList{
		TypeMeta: metav1.TypeMeta{APIVersion: "spanlb.dev/v1alpha1", Kind: "RegionalBalancerList"},
		ListMeta: metav1.ListMeta{ResourceVersion: "1"},
	}
	for i := range Addresses {
		service, region := i/Regions, i%Regions
		rb := v1alpha1.RegionalBalancer{
			ObjectMeta: build.Meta("default", strconv.Itoa(i)),
			Spec: v1alpha1.RegionalBalancerSpec{
				Service: "s" + strconv.Itoa(service), Provider: "hetzner", Region: "r" + strconv.Itoa(region),
				DNS: v1alpha1.DNS{
					Hostname: hostname(service), TTL: 30, Probe: &v1alpha1.Probe{Protocol: "TCP", Port: port},
				},
			},
		}
		rb.Status.Phase, rb.Status.HealthyTargets = v1alpha1.Published, 1
		rb.Status.Addresses = []v1alpha1.Address{{IP: address(region, service), Mode: corev1.LoadBalancerIPModeProxy}}
		list.Items = append(list.Items, rb)
	}
	return list
}

// serveAPI stands for an API server whose RegionalBalancers never change. A real one would take minutes to fill, and
// has no part in a failover.
func serveAPI() *httptest.Server {
	const group = "/apis/spanlb.dev/v1alpha1"
	mux := http.NewServeMux()
	for path, body := range map[string]string{
		"/api": `{"versions": []}`,
		"/apis": `{"groups": [{"name": "spanlb.dev", "versions": [{"groupVersion": "spanlb.dev/v1alpha1",
			"version": "v1alpha1"}]}]}`,
		group: `{"resources": [{"name": "regionalbalancers", "namespaced": true, "kind": "RegionalBalancer"}]}`,
	} {
		mux.HandleFunc(path, func(w http.ResponseWriter, _ *http.Request) { _, _ = io.WriteString(w, body) })
	}
	mux.HandleFunc(group+"/regionalbalancers", func(w http.ResponseWriter, r *http.Request) {
		switch query := r.URL.Query(); {
		case query.Has("sendInitialEvents"):
			w.WriteHeader(http.StatusUnprocessableEntity) // The client then lists.
		case query.Has("watch"):
			_ = http.NewResponseController(w).Flush()
			<-r.Context().Done()
		case query.Get("limit") == "1": // The server only checks that it is still connected.
			_, _ = io.WriteString(w, `{"apiVersion": "spanlb.dev/v1alpha1", "kind": "RegionalBalancerList"}`)
		default:
			_ = json.NewEncoder(w).Encode(balancers())
		}
	})
	return httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("Content-Type", "application/json")
		mux.ServeHTTP(w, r)
	}))
}

const kubeconfig = `{"apiVersion": "v1", "kind": "Config", "current-context": "bench",
	"contexts": [{"name": "bench", "context": {"cluster": "bench"}}],
	"clusters": [{"name": "bench", "cluster": {"server": %q}}]}`
