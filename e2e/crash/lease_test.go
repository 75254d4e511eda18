package crash

import (
	"context"
	"sync/atomic"
	"testing"

	"github.com/spanlb/spanlb/e2e/internal/lab"
	"github.com/spanlb/spanlb/e2e/internal/must"
	"github.com/spanlb/spanlb/e2e/internal/sandbox"
)

// replicas are two real processes, of which one holds the lease.
type replicas struct {
	both      [2]*sandbox.Controller
	takeOvers atomic.Int32
}

func (r *replicas) leader() *sandbox.Controller { return r.both[r.takeOvers.Load()%2] }

func (r *replicas) DNS() string { return r.leader().DNS }

// Kill is kill -9 of the leader.
func (r *replicas) Kill() { r.leader().Kill() }

// Start waits for the standby to take a killed leader's lease, and then restarts the killed replica
// as the new standby.
func (r *replicas) Start(ctx context.Context) error {
	if p := r.leader().Process(); p == nil {
		if err := r.leader().Start(ctx); err != nil {
			return err
		}
	} else if !p.Running() {
		r.takeOvers.Add(1)
	}
	if err := lab.Convergence.For(ctx, func() error { return r.leader().Leads(ctx) }); err != nil {
		return err
	}
	return r.both[(r.takeOvers.Load()+1)%2].Start(ctx)
}

func TestKillNineAndTheStandbyTakesOver(t *testing.T) {
	t.Parallel()
	ctx := t.Context()
	pool := lab.NewPool(t)
	l, err := pool.New(ctx, []string{"aws", "hetzner", "linode"})
	must.OK(t, err)
	t.Cleanup(l.Stop)

	pair := &replicas{}
	for i := range pair.both {
		pair.both[i], err = pool.NewController("--namespace="+l.Name, "--lease-duration=12s",
			"--dns-ttl="+lab.TTL.String(), "--linger="+lab.Linger.String(),
			"--drain-margin="+lab.DrainMargin.String(), "--resync="+lab.Resync.String(),
			"--cloud-timeout="+lab.CloudTimeout.String())
		must.OK(t, err)
	}
	l.Controller = pair

	nodes := append(append(nodesIn("aws", "a"), nodesIn("hetzner", "b", "c")...), nodesIn("linode", "d")...)
	allClouds := script{nodes: nodes, stages: []stage{
		{name: "create", edit: func(s *lab.Service) { s.Ports, s.Pods = []int32{80}, ready("a", "b") }},
		{name: "update", edit: func(s *lab.Service) { s.Pods = ready("a", "c") }},
		{name: "move", edit: func(s *lab.Service) { s.Pods = ready("a", "d") }},
		{name: "delete"},
	}}
	crashes := map[int]crashPoint{
		0: {write: write{"aws", "CreateLoadBalancer", 1}, after: true},
		1: {write: write{"hetzner", "remove_target", 1}},
		2: {write: write{"linode", "CreateNodeBalancer", 1}, after: true},
		3: {write: write{"aws", "DeleteLoadBalancer", 1}, after: true},
	}
	o, err := runScript(ctx, l, allClouds, crashes)
	must.OK(t, err)
	if got := int(pair.takeOvers.Load()); got != len(crashes) {
		t.Errorf("the lease changed hands %d times, want %d; by stage, the leader died: %v",
			got, len(crashes), o.crashed)
	}
}
