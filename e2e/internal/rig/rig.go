// Package rig is a sandbox set up for measuring. It runs spanlb with its
// default settings, or another controller, against clouds that keep real time,
// and counts what that controller asks of the clouds and of Kubernetes.
//
// No Pod runs and no traffic flows: a target is healthy as soon as a balancer
// has it.
package rig

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/spanlb/spanlb/e2e/internal/sandbox"
	"github.com/spanlb/spanlb/e2e/internal/sim"
	"github.com/spanlb/spanlb/regions"
)

// Latency is added to every cloud request, and ActionTime is how long Hetzner
// works on a write.
const (
	Latency    = 50 * time.Millisecond
	ActionTime = time.Second
)

// Options say what to measure on.
type Options struct {
	// Regions each get NodesPerRegion nodes. Only their clouds get an account.
	Regions        []regions.Region
	NodesPerRegion int
	Clouds         sandbox.CloudOptions
	// Dir keeps the logs. If empty, a temporary folder is used and removed by Stop.
	Dir string
}

// Rig is a running sandbox with no controller yet.
type Rig struct {
	*sandbox.Sandbox

	opts Options
	// kubeconfig is that of the measured controller, whose writes are audited.
	kubeconfig string
	addressLog *addressLog
	recorder   *awsRecorder
}

// auditRule logs every write that the measured controller attempts, including
// those that fail or change nothing.
const auditRule = `users: ["system:serviceaccount:default:measured"], ` +
	`verbs: [create, update, patch, delete, deletecollection]`

// Start returns when the nodes are there. ctx limits only the start. The rig's
// Stop ends everything but a peer, which its caller stops.
func Start(ctx context.Context, opts Options) (_ *Rig, err error) {
	r := &Rig{
		opts: opts, recorder: &awsRecorder{services: map[string]string{}, arrivals: map[registration][]time.Time{}},
	}
	if r.Sandbox, err = sandbox.Start(ctx, r.sandboxOptions()); err != nil {
		return nil, err
	}
	r.kubeconfig, err = r.NewUser(ctx, "measured",
		`{verbs: ["*"], apiGroups: ["*"], resources: ["*"]}`, `{verbs: ["*"], nonResourceURLs: ["*"]}`)
	if err = errors.Join(err, r.watchServices(ctx)); err != nil {
		r.Stop()
		return nil, err
	}
	return r, nil
}

// NodeName names a region's i'th node.
func NodeName(region regions.Region, i int) string {
	return fmt.Sprintf("%s-%s-%d", region.Provider, region.Name, i)
}

func node(region regions.Region, i int) sandbox.Node {
	return sandbox.Node{Name: NodeName(region, i), Provider: region.Provider, Region: region.Name}
}

func (r *Rig) sandboxOptions() sandbox.Options {
	clouds := r.opts.Clouds
	clouds.Hetzner.ActionTime, clouds.WrapAWS = ActionTime, r.recorder.wrap
	clouds.NoAccount = slices.Clone(sandbox.Providers)
	// Unlike the other clouds, AWS does not tell a client that its limits are raised.
	if limits := clouds.AWS.Limits; limits != nil && len(limits.Rates) == 0 {
		clouds.AWSAccount = map[string]string{"request-rate-factor": "10000"}
	}
	var nodes []sandbox.Node
	for _, region := range r.opts.Regions {
		clouds.NoAccount = slices.DeleteFunc(clouds.NoAccount, func(name string) bool {
			return name == region.Provider
		})
		for i := range r.opts.NodesPerRegion {
			nodes = append(nodes, node(region, i))
		}
	}
	return sandbox.Options{
		Dir: r.opts.Dir, Nodes: nodes, NoPods: true, NoController: true,
		Sim: sim.Options{TimeScale: 1, Latency: Latency}, Clouds: clouds,
		AuditRule: auditRule, APIServerArgs: []string{"--service-node-port-range=20000-32767"},
	}
}
