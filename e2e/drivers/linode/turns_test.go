package linode_test

import (
	"bytes"
	"fmt"
	"maps"
	"net/http"
	"net/http/httptest"
	"net/netip"
	"regexp"
	"slices"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/spanlb/spanlb/e2e/internal/conformance"
	"github.com/spanlb/spanlb/e2e/internal/fleet"
	"github.com/spanlb/spanlb/e2e/internal/sim"
	cloud "github.com/spanlb/spanlb/e2e/internal/sim/linode"
	"github.com/spanlb/spanlb/e2e/internal/sim/simtest"
	"github.com/spanlb/spanlb/providers"
)

var raisedLimits = cloud.Limits{Requests: 1e6, Listings: 1e6}

// account is a rig with many balancers, each with two ports and two of three nodes.
type account struct {
	*rig
	*fleet.Fleet
	down atomic.Bool
}

// withAccount runs a test on a fake clock. A 429 fails it.
func withAccount(t *testing.T, balancers int, limits cloud.Limits, test func(*account)) {
	t.Parallel()
	synctest.Test(t, func(t *testing.T) {
		env := simtest.NewWith(t, sim.Options{NoTraffic: true})
		a := &account{rig: &rig{Env: env, t: t, cloud: cloud.New(env.World, cloud.Options{Limits: raisedLimits})}}
		defer a.cloud.Close()
		a.account = providers.Account{
			Transport:   inProcess{t, http.HandlerFunc(a.serve)},
			Credentials: map[string][]byte{"token": []byte(cloud.Token)},
			Options:     providers.Options{"backend-drain-time": "0s"},
		}
		a.restart()
		for i := range 3 {
			a.nodes = append(a.nodes, conformance.NodeOf(env.AddServer(a.cloud, fmt.Sprint("node-", i), region)))
		}
		a.Fleet = fleet.New(a.driver, balancers, 2, a.nodes)
		a.Specs[0].SourceRanges = ranges("192.0.2.0/24")
		a.must(a.Change(t.Context(), a.Specs...))
		a.cloud.SetLimits(limits)
		test(a)
	})
}

var (
	upCounts = regexp.MustCompile(`"up":(\d+),"down":0`)
	upStatus = []byte(`"status":"UP"`)
)

// serve stands in for failing checks while down is set, since a simulator without traffic runs none.
func (a *account) serve(w http.ResponseWriter, req *http.Request) {
	if !a.down.Load() {
		a.cloud.ServeHTTP(w, req)
		return
	}
	reply := httptest.NewRecorder()
	a.cloud.ServeHTTP(reply, req)
	maps.Copy(w.Header(), reply.Header())
	w.WriteHeader(reply.Code)
	body := upCounts.ReplaceAll(reply.Body.Bytes(), []byte(`"up":0,"down":$1`))
	_, _ = w.Write(bytes.ReplaceAll(body, upStatus, []byte(`"status":"DOWN"`)))
}

// resync waits for the default --resync and the time of a listing. It returns the requests of the resync, and how many
// balancers it left without a healthy target.
func (a *account) resync() (requests []sim.Request, unhealthy int) {
	a.t.Helper()
	time.Sleep(time.Minute + 2*time.Second)
	a.ResetRequests()
	var count atomic.Int64
	a.must(a.Resync(a.t.Context(), func(_ *providers.Spec, out providers.Outcome) {
		if out.Healthy == 0 {
			count.Add(1)
		}
	}))
	return a.Requests(), int(count.Load())
}

// repairs fails unless so many resyncs make exactly these writes.
func (a *account) repairs(what string, resyncs, want int) {
	a.t.Helper()
	writes := 0
	for range resyncs {
		a.resync()
		writes += len(a.Writes())
	}
	equal(a.t, fmt.Sprintf("the repairs of %s in %d resyncs", what, resyncs), writes, want)
}

// edit changes every nth balancer behind the driver's back.
func (a *account) edit(nth int, change func(*cloud.NodeBalancer)) {
	a.cloud.Edit(func(s *cloud.State) {
		for some := range slices.Chunk(s.NodeBalancers, nth) {
			change(some[0])
		}
	})
}

func atoi(id string) int { return (&service{Spec: providers.Spec{ID: id}}).id() }

func count(requests []sim.Request, operation string) (n int) {
	for _, r := range requests {
		if r.Operation == operation {
			n++
		}
	}
	return n
}

func TestRequestsInAResyncOfTwoThousand(t *testing.T) {
	withAccount(t, 2003, raisedLimits, func(a *account) {
		for range 3 {
			requests, _ := a.resync()
			if backends := count(requests, "ListNodeBalancerNodes"); len(requests) > 600 || backends < 80 {
				a.t.Errorf("a quiet resync takes %d requests, %d for backends; want at most 600, at least 80",
					len(requests), backends)
			}
			// A change in the number of balancers must not give the others an extra turn.
			a.must(a.driver.Delete(a.t.Context(), *a.Specs[0]))
			a.Specs = a.Specs[1:]
		}
		for _, spec := range a.Specs {
			spec.WatchHealth = true
		}
		requests, _ := a.resync()
		if checked := count(requests, "ListNodeBalancerConfigs"); len(requests) > 2200 || checked != 2000 {
			a.t.Errorf("checking %d balancers takes %d requests; want 2,000 in at most 2,200", checked, len(requests))
		}
	})
}

// The bounds are those of docs/linode.md, in resyncs.
func TestDriftIsSeenInTime(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		limits                  cloud.Limits
		balancers, check, audit int
	}{
		"default limits": {cloud.Limits{}, 300, 2, 7},
		"raised limits":  {raisedLimits, 420, 2, 10},
	} {
		t.Run(name, func(t *testing.T) {
			withAccount(t, c.balancers, c.limits, func(a *account) {
				// A drift of all balancers also meets the one whose turn has just passed.
				a.resync()
				a.edit(1, func(nb *cloud.NodeBalancer) {
					n := nb.Configs[0].Nodes[0]
					n.Address = netip.AddrPortFrom(netip.MustParseAddr("192.168.200.1"), n.Address.Port())
				})
				a.edit(20, func(nb *cloud.NodeBalancer) { nb.Configs = append(nb.Configs, &cloud.Config{Port: 22}) })
				a.repairs("a swapped backend and an added port", c.audit, 2*c.balancers+c.balancers/20)

				a.down.Store(true)
				for range c.check - 1 {
					a.resync()
				}
				_, unhealthy := a.resync()
				equal(a.t, "balancers seen as unhealthy in time", unhealthy, c.balancers)
				a.down.Store(false)
				_, unhealthy = a.resync()
				equal(a.t, "balancers not seen to recover in one resync", unhealthy, 0)

				a.edit(20, func(nb *cloud.NodeBalancer) {
					nb.Configs[0].CheckInterval, nb.Configs[1].Nodes = 60, nb.Configs[1].Nodes[:1]
				})
				a.repairs("a changed port and a removed backend", c.check, 2*c.balancers/20)

				a.cloud.Edit(func(s *cloud.State) {
					s.FirewallOf(atoi(a.Specs[0].ID)).Rules.InboundPolicy = "ACCEPT"
					s.DeleteNodeBalancer(atoi(a.Specs[1].ID))
				})
				a.repairs("a changed firewall and a deleted balancer", 1, 2)
			})
		})
	}
}

func TestUnhealthyBalancersDoNotTakeAllTurns(t *testing.T) {
	withAccount(t, 600, cloud.Limits{}, func(a *account) {
		a.down.Store(true)
		a.resync()
		a.resync()
		_, unhealthy := a.resync()
		equal(a.t, "balancers seen as unhealthy in three resyncs", unhealthy, 600)
	})
}

func TestARestartLeavesListingsForChanges(t *testing.T) {
	withAccount(t, 80, cloud.Limits{}, func(a *account) {
		time.Sleep(2 * time.Minute)
		a.restart()
		waiting := 0
		for _, spec := range a.Specs {
			if _, err := a.driver.Ensure(a.t.Context(), *spec); err != nil {
				equal(a.t, "the kind of error", providers.AsError(err).Kind, providers.KindThrottled)
				waiting++
			}
		}
		equal(a.t, "balancers that wait for the next minute", waiting, 29)
		last := a.Specs[len(a.Specs)-1]
		last.Targets = a.nodes
		out, err := a.driver.Ensure(a.t.Context(), *last)
		a.must(err)
		equal(a.t, "the targets of one that waited, and has changed", out.Targets, 3)
	})
}

func TestOnlyAQuietResyncWaitsForItsTurn(t *testing.T) {
	withAccount(t, 500, raisedLimits, func(a *account) {
		// So little time has passed that at most one balancer has a turn.
		some := a.Specs[1:5]
		call := func(routine bool) []string {
			time.Sleep(time.Millisecond)
			_, err := a.list()
			a.must(err)
			a.ResetRequests()
			for _, spec := range some {
				spec.Since, spec.Routine = time.Now(), routine
				_, err := a.driver.Ensure(a.t.Context(), *spec)
				a.must(err)
			}
			return operations(a.Requests())
		}
		each := func(names ...string) []string { return slices.Repeat(names, len(some)) }
		const ports, backends = "ListNodeBalancerConfigs", "ListNodeBalancerNodes"
		equal(a.t, "a resync", call(true), nil)
		equal(a.t, "an edit, or a call after a failure", call(false), each(ports))

		for _, spec := range some {
			spec.Targets = a.nodes
		}
		equal(a.t, "a new target", call(false),
			each(ports, "GetNodeBalancer", "CreateNodeBalancerNode", "CreateNodeBalancerNode"))
		equal(a.t, "a resync while that is not known to be healthy", call(true), each(ports))

		a.restart()
		first := slices.DeleteFunc(call(true), func(name string) bool { return name == "ListInstances" })
		equal(a.t, "a restart", first, each(ports, backends, backends))
	})
}
