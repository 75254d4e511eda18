package orchestrator

import (
	"cmp"
	"context"
	"fmt"
	"time"

	"github.com/spanlb/spanlb/orchestrator/internal/command/drain"
	"github.com/spanlb/spanlb/orchestrator/internal/command/render"
	"github.com/spanlb/spanlb/orchestrator/internal/escape"
)

// DrainOptions are the flags of `spanlb drain`.
type DrainOptions struct {
	Reason              string
	Force, DryRun, Wait bool
	// Timeout bounds the wait. Zero means no limit.
	Timeout time.Duration
}

// Drain takes PROVIDER[/REGION] out of the DNS answers. Unless it is forced, it changes
// nothing and fails if a Service has no other healthy region.
func (c Commands) Drain(ctx context.Context, where string, o DrainOptions) error {
	cluster, err := c.loadForDrain(ctx)
	if err != nil {
		return err
	}
	scope, err := cluster.Scope(where)
	if err != nil {
		return err
	}
	if cluster.Unsure != nil && !o.Force {
		return cluster.Unsure
	}
	report := cluster.Assess(scope)
	finish := func(result drain.Result, err error) error {
		report.Result = result
		return cmp.Or(render.Write(c.Out, report, c.JSON), err)
	}
	if refusal := report.Refusal(); refusal != nil && !o.Force {
		return finish(drain.Refused, refusal)
	}
	if o.DryRun {
		return finish(drain.DryRun, nil)
	}
	if err := cluster.Drain(ctx, scope, o.Reason); err != nil {
		return err
	}
	if !o.Wait {
		return finish(drain.Draining, nil)
	}
	if o.Timeout > 0 {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeoutCause(ctx, o.Timeout, fmt.Errorf("--timeout %s passed", o.Timeout))
		defer cancel()
	}
	if err := cluster.Wait(ctx, scope, o.Force, func(line string) {
		fmt.Fprintln(c.Err, time.Now().Format(time.TimeOnly), escape.Text(line))
	}); err != nil {
		return err
	}
	report = cluster.Assess(scope)
	return finish(drain.Complete, nil)
}

// Undrain ends the drains within PROVIDER[/REGION], or the only drain for "".
func (c Commands) Undrain(ctx context.Context, where string) error {
	cluster, err := c.loadForDrain(ctx)
	if err != nil {
		return err
	}
	report, err := cluster.Undrain(ctx, where)
	if err != nil {
		return err
	}
	return render.Write(c.Out, report, c.JSON)
}

func (c Commands) loadForDrain(ctx context.Context) (*drain.Cluster, error) {
	catalog, kube, err := c.connect()
	if err != nil {
		return nil, err
	}
	return drain.Load(ctx, kube, catalog)
}
