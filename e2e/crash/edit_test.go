package crash

import (
	"testing"

	"github.com/spanlb/spanlb/e2e/internal/lab"
	"github.com/spanlb/spanlb/e2e/internal/must"
	"github.com/spanlb/spanlb/e2e/internal/sim"
	"github.com/spanlb/spanlb/e2e/internal/wait"
)

// editKindAfterALostCreate asks for Classic when the cloud has an NLB whose id the controller never learnt.
func (r runner) editKindAfterALostCreate(t *testing.T) {
	ctx := t.Context()
	l, err := r.pool.New(ctx, []string{"aws"})
	must.OK(t, err)
	defer l.Stop()
	k := &killer{at: crashPoint{write: write{"aws", "CreateLoadBalancer", 1}, after: true}, kill: l.Controller.Kill}
	l.World.SetHooks(sim.Hooks{AfterWrite: func(req sim.Request) sim.Verdict { return k.atWrite(req, true) }})
	svc := lab.Service{
		Name: web, Ports: []int32{80}, Pods: ready("a"),
		Annotations: map[string]string{"spanlb.dev/allow-replace": "true"},
	}
	must.OK(t, l.SetNode(ctx, nodesIn("aws", "a")[0]))
	must.OK(t, l.Controller.Start(ctx))
	must.OK(t, l.SetService(ctx, svc))
	lab.Convergence.Eventually(t, func() error { _, fired := k.state(); return wait.That(fired, "no NLB was created") })

	svc.Classic = true
	must.OK(t, l.SetService(ctx, svc))
	must.OK(t, l.Controller.Start(ctx))
	if err := lab.Convergence.For(ctx, func() error { return l.Converged(ctx) }); err != nil {
		t.Fatalf("%v\n%s", err, l.Timeline())
	}
}
