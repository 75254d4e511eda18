package fleet_test

import (
	"flag"
	"fmt"
	"net/http"
	"runtime"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/spanlb/spanlb/e2e/internal/conformance"
	"github.com/spanlb/spanlb/e2e/internal/fleet"
	"github.com/spanlb/spanlb/e2e/internal/must"
	"github.com/spanlb/spanlb/e2e/internal/sim"
	azuresim "github.com/spanlb/spanlb/e2e/internal/sim/azure"
	gcpsim "github.com/spanlb/spanlb/e2e/internal/sim/gcp"
	hetznersim "github.com/spanlb/spanlb/e2e/internal/sim/hetzner"
	linodesim "github.com/spanlb/spanlb/e2e/internal/sim/linode"
	"github.com/spanlb/spanlb/e2e/internal/sim/simtest"
	"github.com/spanlb/spanlb/providers"
	"github.com/spanlb/spanlb/providers/azure"
	"github.com/spanlb/spanlb/providers/gcp"
	"github.com/spanlb/spanlb/providers/hetzner"
	"github.com/spanlb/spanlb/providers/linode"
	"github.com/spanlb/spanlb/regions"
)

var (
	balancers = flag.Int("balancers", 110, "balancers in each cloud")
	nodes     = flag.Int("nodes", 20, "nodes in each cloud")
	pods      = flag.Int("pods", 2, "Pods of each Service")
)

const (
	unlimited = 10_000_000
	endpoint  = "http://cloud.invalid"
)

// clouds have raised limits. reads is how many requests may come before the first write for a moved Pod.
var clouds = []struct {
	provider providers.Provider
	region   string
	reads    int
	start    func(*sim.World) (sim.Cloud, providers.Account)
}{
	{hetzner.New(), "nbg1", 1, func(w *sim.World) (sim.Cloud, providers.Account) {
		return hetznersim.New(w, hetznersim.Options{Quota: unlimited, RateLimit: unlimited}), providers.Account{
			Endpoint: endpoint + "/v1", Credentials: map[string][]byte{"token": []byte(hetznersim.Token)},
		}
	}},
	{linode.New(), "us-ord", 2, func(w *sim.World) (sim.Cloud, providers.Account) {
		return linodesim.New(w, linodesim.Options{Limits: linodesim.Limits{Requests: unlimited, Listings: unlimited}}),
			providers.Account{Endpoint: endpoint, Credentials: map[string][]byte{"token": []byte(linodesim.Token)}}
	}},
	{gcp.New(), "europe-west1", 3, func(w *sim.World) (sim.Cloud, providers.Account) {
		c := gcpsim.New(w, gcpsim.Options{Limits: gcpsim.RaisedLimits(unlimited)})
		return c, providers.Account{
			Endpoint: endpoint, Credentials: map[string][]byte{"key.json": c.Key(endpoint)},
			Options: providers.Options{"requests-per-minute": "1000000"},
		}
	}},
	{azure.New(), "westeurope", 2, func(w *sim.World) (sim.Cloud, providers.Account) {
		options := azuresim.Options{Limits: azuresim.NoRateLimits(), OperationDelay: 1, HealthDelay: 1}
		options.Limits.LoadBalancers = unlimited
		return azuresim.New(w, options), providers.Account{
			Endpoint: endpoint,
			Options: providers.Options{
				"subscription": azuresim.Subscription, "resource-group": azuresim.ResourceGroup, "authority": endpoint,
				"request-rate-factor": "10000",
			},
			Credentials: map[string][]byte{
				"tenant-id": []byte(azuresim.TenantID), "client-id": []byte(azuresim.ClientID),
				"client-secret": []byte(azuresim.ClientSecret),
			},
		}
	}},
}

// counting adds up the bytes of replies. Decoding them is most of a driver's work.
type counting struct {
	http.ResponseWriter
	bytes *atomic.Int64
}

func (c counting) Write(b []byte) (int, error) {
	c.bytes.Add(int64(len(b)))
	return c.ResponseWriter.Write(b)
}

func liveHeap() int {
	var stats runtime.MemStats
	runtime.GC()
	runtime.GC() // The second empties the pools.
	runtime.ReadMemStats(&stats)
	return int(stats.HeapAlloc)
}

// With -v, the flags and a profile, this also shows how a driver's work grows with the account.
func TestRequestsBeforeAMoveInALargeAccount(t *testing.T) {
	for _, c := range clouds {
		name := c.provider.Info().Name
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				env := simtest.NewWith(t, sim.Options{NoTraffic: true, Latency: 50 * time.Millisecond})
				cloud, account := c.start(env.World)
				defer cloud.Close()
				var bytes atomic.Int64
				serve := func(w http.ResponseWriter, r *http.Request) { cloud.ServeHTTP(counting{w, &bytes}, r) }
				account.Transport = fleet.InProcess{Handler: http.HandlerFunc(serve)}
				driver, err := c.provider.Open(account)
				must.OK(t, err)
				var all []*regions.Node
				for i := range *nodes {
					all = append(all, conformance.NodeOf(env.AddServer(cloud, fmt.Sprintf("node-%04d", i), c.region)))
				}
				f := fleet.New(driver, *balancers, *pods, all)
				for i, spec := range f.Specs {
					// Only public balancers need rules in Azure's one security group, which takes a write at a time.
					spec.Internal = name == "azure" && i%20 > 0
				}
				must.OK(t, f.Change(t.Context(), f.Specs...))
				t.Logf("a start takes %d requests and %d KiB of replies for each balancer",
					len(env.Requests()) / *balancers, int(bytes.Load())>>10 / *balancers)

				// The move comes just before the next resync, when the listings are at their oldest.
				time.Sleep(5 * time.Minute)
				must.OK(t, f.Resync(t.Context(), nil))
				time.Sleep(time.Minute + time.Second)
				env.ResetRequests()
				moved := f.Specs[0]
				moved.Targets = append(moved.Targets[1:], all[*pods])
				must.OK(t, f.Change(t.Context(), moved))
				requests := env.Requests()
				var reads []string
				for _, r := range requests[:slices.IndexFunc(requests, func(r sim.Request) bool { return r.Write })] {
					reads = append(reads, r.Operation)
				}
				t.Logf("a move takes %d requests, and writes after %s", len(requests), strings.Join(reads, ", "))
				if len(reads) > c.reads {
					t.Errorf("%d requests come before the write, want at most %d", len(reads), c.reads)
				}

				if testing.Verbose() {
					with := liveHeap()
					f.Driver = nil
					t.Logf("the driver holds %d bytes for each balancer", (with-liveHeap()) / *balancers)
					runtime.KeepAlive(f)
				}
			})
		})
	}
}
