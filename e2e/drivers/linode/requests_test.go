package linode_test

import (
	"fmt"
	"net/http"
	"slices"
	"sync"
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

// inProcess reaches a simulator without a socket, and fails the test if a request is over the rate limit.
type inProcess struct {
	t     *testing.T
	cloud http.Handler
}

func (p inProcess) RoundTrip(req *http.Request) (*http.Response, error) {
	reply, err := fleet.InProcess{Handler: p.cloud}.RoundTrip(req)
	if err == nil && reply.StatusCode == http.StatusTooManyRequests {
		p.t.Errorf("%s %s is over the rate limit", req.Method, req.URL)
	}
	return reply, err
}

// withFleet runs a test on a fake clock, with the real rate limits and Services
// that have two ports and ten nodes. A 429 fails it.
func withFleet(t *testing.T, count int, test func(*rig, []*service)) {
	t.Parallel()
	synctest.Test(t, func(t *testing.T) {
		env := simtest.NewWith(t, sim.Options{NoTraffic: true})
		r := &rig{Env: env, t: t, cloud: cloud.New(env.World, cloud.Options{})}
		defer r.cloud.Close()
		r.account = providers.Account{
			Transport: inProcess{t, r.cloud}, Credentials: map[string][]byte{"token": []byte(cloud.Token)},
		}
		r.restart()
		for i := range 10 {
			r.nodes = append(r.nodes, conformance.NodeOf(env.AddServer(r.cloud, fmt.Sprint("node-", i), region)))
		}
		services := make([]*service, count)
		for i := range services {
			services[i] = r.service(fmt.Sprint("web-", i), nil, tcp80, tcp443)
		}
		test(r, services)
	})
}

// round ensures every Service with one shared Since, on eight workers that wait
// when they are throttled, and returns how many requests that took.
func (r *rig) round(services []*service) int {
	time.Sleep(time.Millisecond) // The fake clock moves only during a sleep.
	since, before := time.Now(), len(r.Requests())
	var workers sync.WaitGroup
	for share := range slices.Chunk(services, (len(services)+7)/8) {
		workers.Go(func() {
			for len(share) > 0 {
				s := share[0]
				s.Since = since
				out, err := r.driver.Ensure(r.t.Context(), s.Spec)
				switch e := providers.AsError(err); {
				case e == nil:
					s.ID, share = out.ID, share[1:]
				case e.Kind == providers.KindThrottled:
					time.Sleep(e.After)
				default:
					r.t.Error(err)
					return
				}
			}
		})
	}
	workers.Wait()
	return len(r.Requests()) - before
}

func TestRequestCounts(t *testing.T) {
	withFleet(t, 21, func(r *rig, services []*service) {
		one, twenty := services[:1], services[1:]
		equal(r.t, "the first create", r.round(one), 5)
		equal(r.t, "its health poll", r.round(one), 1)
		equal(r.t, "twenty more creates", r.round(twenty), 21)
		equal(r.t, "their health polls", r.round(twenty), 20)

		added := conformance.NodeOf(r.AddServer(r.cloud, "node-new", region))
		for _, s := range twenty {
			s.Targets = append(s.Targets, added)
		}
		r.ResetRequests()
		if n := r.round(twenty); n > 82 || len(r.Writes()) != 40 {
			r.t.Errorf("a new node takes %d requests, with %d writes; want at most 82, with 40", n, len(r.Writes()))
		}
		r.round(twenty)
		time.Sleep(2 * time.Minute)
		if n := r.round(twenty); n > 63 {
			r.t.Errorf("a resync takes %d requests, want at most 63", n)
		}
	})
}

func TestManyBalancersStayWithinTheLimits(t *testing.T) {
	withFleet(t, 200, func(r *rig, services []*service) {
		r.round(services)
		r.round(services)
		r.restart()
		r.round(services)
		equal(r.t, "writes", len(r.Writes()), 200)
	})
}

func TestManyBalancersAreStillWatched(t *testing.T) {
	withFleet(t, 200, func(r *rig, services []*service) {
		resyncs := func(n int) (writes int) {
			r.ResetRequests()
			for range n {
				time.Sleep(time.Minute + 2*time.Second)
				began := time.Now()
				_, err := r.list()
				r.must(err)
				if requests := r.round(services); requests > 560 || time.Since(began) > time.Second {
					r.t.Errorf("a resync takes %d requests and waits %s; want at most 560 and no wait",
						requests, time.Since(began))
				}
			}
			return len(r.Writes())
		}
		r.round(services)
		r.round(services)
		equal(r.t, "writes when idle", resyncs(4), 0)

		r.cloud.Edit(func(state *cloud.State) {
			state.NodeBalancer(services[198].id()).Configs[1].Nodes = nil
			state.NodeBalancer(services[199].id()).Configs[0].Check = "none"
		})
		equal(r.t, "repairs of what a config shows, in one resync", resyncs(1), 2)

		r.cloud.Edit(func(state *cloud.State) {
			for _, nb := range state.NodeBalancers {
				nb.Configs[0].Nodes[0].Mode = "drain"
			}
		})
		equal(r.t, "repairs of what only an audit shows, in five resyncs", resyncs(5), 200)
	})
}
