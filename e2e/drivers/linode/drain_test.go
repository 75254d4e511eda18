package linode_test

import (
	"bufio"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"slices"
	"testing"
	"time"

	"github.com/spanlb/spanlb/e2e/internal/sim"
	cloud "github.com/spanlb/spanlb/e2e/internal/sim/linode"
	"github.com/spanlb/spanlb/e2e/internal/sim/simtest"
	"github.com/spanlb/spanlb/providers"
	"github.com/spanlb/spanlb/providers/linode"
)

// connect opens one connection to port 80. Each call of the result sends a
// request over it, and returns the node that answered.
func (r *rig) connect(s *service) func() (string, error) {
	r.t.Helper()
	conn, err := r.Net.DialBalancer(r.t.Context(), "tcp", fmt.Sprintf("%s:80", r.balancer(s).IPv4))
	r.must(err)
	r.t.Cleanup(func() { _ = conn.Close() })
	replies := bufio.NewReader(conn)
	return func() (string, error) {
		if _, err := io.WriteString(conn, "GET / HTTP/1.1\r\nHost: web\r\n\r\n"); err != nil {
			return "", err
		}
		resp, err := http.ReadResponse(replies, nil)
		if err != nil {
			return "", err
		}
		defer func() { _ = resp.Body.Close() }()
		var reply simtest.Reply
		err = json.NewDecoder(resp.Body).Decode(&reply)
		return reply.Server, err
	}
}

// modes maps the labels of the first port's backends to their modes.
func (r *rig) modes(s *service) values {
	modes := values{}
	for _, n := range r.balancer(s).Configs[0].Nodes {
		modes[n.Label] = n.Mode
	}
	return modes
}

func (r *rig) setDrainTime(value string) {
	r.account.Options = r.parse(linode.New().Info().AccountOptions, values{"backend-drain-time": value})
	r.restart()
}

// One new node is added by itself, and five by a rebuild.
func TestARemovedTargetKeepsItsConnections(t *testing.T) {
	for _, added := range []int{1, 5} {
		t.Run(fmt.Sprint(added, " added"), func(t *testing.T) {
			r := newRig(t)
			s := r.service("web", nil)
			r.settle(s)
			ask := r.connect(s)
			stillOpen := func(after string) {
				t.Helper()
				if node, err := ask(); err != nil || node != "node-a" {
					t.Fatalf("after %s the connection reached %q: %v", after, node, err)
				}
			}
			stillOpen("the start")

			for i := range added {
				r.addNode(fmt.Sprint("node-b", i))
			}
			s.Targets = r.nodes[1:]
			equal(t, "targets", r.settle(s).Targets, added)
			stillOpen("the removal")
			for range 2 * (added + 1) {
				if reply, err := r.Get(r.url(s, 80)); err != nil || reply.Server == "node-a" {
					t.Fatalf("a new connection reached %q: %v", reply.Server, err)
				}
			}
			r.steady(s)

			s.Ports[0].NodePort = tcp443.NodePort
			r.annotate(s, values{"default-algorithm": "leastconn"})
			r.settle(s)
			stillOpen("a restart and a change of the port")

			s.Targets = r.nodes
			equal(t, "targets", r.settle(s).Targets, added+1)
			equal(t, "its mode once it is wanted again", r.modes(s)["node-a"], "accept")
			stillOpen("its return")
		})
	}
}

func TestADrainedBackendIsDeleted(t *testing.T) {
	for _, removed := range []int{1, 5} {
		t.Run(fmt.Sprint(removed, " removed"), func(t *testing.T) {
			r := newRig(t)
			r.setDrainTime("1s")
			for i := range removed {
				r.addNode(fmt.Sprint("node-b", i))
			}
			s := r.service("web", nil)
			r.settle(s)
			s.Targets = r.nodes[:1]
			out := r.ensure(s)
			equal(t, "backends, changes and deferred ones", []int{len(r.modes(s)), len(out.Changes), out.Deferred},
				[]int{removed + 1, 1, 0})
			simtest.Eventually(t, func() error {
				if out = r.ensure(s); len(r.modes(s)) > 1 {
					return fmt.Errorf("the backends are %v", r.modes(s))
				}
				return nil
			})
			equal(t, "changes and deferred ones", []int{len(out.Changes), out.Deferred}, []int{1, 1})

			// A second drain lasts the full time again.
			s.Targets = r.nodes
			r.settle(s)
			s.Targets = r.nodes[:1]
			r.ensure(s)
			equal(t, "backends", len(r.modes(s)), removed+1)
		})
	}
}

func TestClosingDoesNotDrain(t *testing.T) {
	for name, mode := range map[string]providers.Mode{"close": providers.Close, "preserve": providers.Preserve} {
		t.Run(name, func(t *testing.T) {
			r := newRig(t)
			r.addNode("node-b")
			s := r.service("web", nil)
			r.settle(s)
			s.Targets = r.nodes[:1]
			r.ensure(s)
			equal(t, "modes", r.modes(s), values{"node-a": "accept", "node-b": "reject"})
			s.Mode = mode
			r.ensure(s)
			equal(t, "modes", r.modes(s), nil)
		})
	}
}

func TestABackendThatLinodeNoLongerTakesDoesNotDrain(t *testing.T) {
	r := newRigWith(t, simtest.New(t),
		cloud.Options{RefuseUnknownBackends: true, Limits: cloud.Limits{Requests: -1, Listings: -1}})
	r.addNode("node-b")
	r.addNode("node-c")
	s := r.service("web", nil)
	r.settle(s)
	r.cloud.RemoveServer("node-b")
	s.Targets = slices.Delete(s.Targets, 1, 3)
	r.ensure(s)
	equal(t, "modes", r.modes(s), values{"node-a": "accept", "node-c": "reject"})

	r.cloud.RemoveServer("node-c")
	r.annotate(s, values{"default-algorithm": "leastconn"})
	r.ensure(s)
	equal(t, "modes after a rebuild", r.modes(s), values{"node-a": "accept"})
}

func TestATargetSetToRejectIsPutBack(t *testing.T) {
	r := newRig(t)
	s := r.service("web", nil)
	r.settle(s)
	r.cloud.Edit(func(state *cloud.State) { state.NodeBalancer(s.id()).Configs[0].Nodes[0].Mode = "reject" })
	equal(t, "deferred changes", r.ensure(s).Deferred, 0)
	equal(t, "modes", r.modes(s), values{"node-a": "accept"})
}

func TestAnOutageDoesNotShortenADrain(t *testing.T) {
	withFleet(t, 1, func(r *rig, services []*service) {
		s := services[0]
		r.round(services)
		s.Targets = s.Targets[1:]
		lift := r.Inject(sim.Fault{Kind: sim.ServerError, WritesOnly: true})
		if _, err := r.try(s); err == nil {
			r.t.Fatal("the write did not fail")
		}
		lift()
		for _, step := range []struct {
			after time.Duration
			mode  string
		}{{time.Hour, "reject"}, {4 * time.Minute, "reject"}, {time.Minute, ""}} {
			time.Sleep(step.after)
			r.round(services)
			equal(r.t, fmt.Sprint("the mode after a further ", step.after), r.modes(s)["node-0"], step.mode)
		}
	})
}
