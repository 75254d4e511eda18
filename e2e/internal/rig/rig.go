// Package rig is a sandbox set up for measuring. It runs spanlb with its
// default settings, or another controller, against clouds that keep real time,
// and counts what that controller asks of the clouds and of Kubernetes.
//
// No Pod runs and no traffic flows: a target is healthy as soon as a balancer
// has it.
package rig

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/spanlb/spanlb/e2e/internal/sandbox"
	"github.com/spanlb/spanlb/e2e/internal/sim"
	"github.com/spanlb/spanlb/e2e/internal/sim/azure"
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
	// Regions each get NodesPerRegion nodes. Only their clouds get an account, and each
	// region of Azure has its own, with its own subscription.
	Regions        []regions.Region
	NodesPerRegion int
	// NodesIn replaces NodesPerRegion for some of them.
	NodesIn map[regions.Region]int
	Clouds  sandbox.CloudOptions
	// Dir keeps the logs. If empty, a temporary folder is used and removed by Stop.
	Dir string
}

// Rig is a running sandbox with no controller yet.
type Rig struct {
	*sandbox.Sandbox

	opts Options
	// kubeconfig is that of the measured controller, whose writes are audited.
	kubeconfig string
	nodes      []sandbox.Node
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
	if err = errors.Join(err, r.addRegions(ctx), r.watchServices(ctx)); err != nil {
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

// NodeCount returns how many nodes a region has.
func (o Options) NodeCount(region regions.Region) int {
	return cmp.Or(o.NodesIn[region], o.NodesPerRegion)
}

func (r *Rig) addRegions(ctx context.Context) error {
	for n, region := range r.opts.Regions {
		var edit func(*corev1.Node)
		if region.Provider == "azure" {
			subscription := fmt.Sprintf("00000000-0000-0000-0001-%012d", n)
			if err := r.AddAzureAccount(ctx, subscription, region.Name); err != nil {
				return err
			}
			edit = func(node *corev1.Node) {
				node.Spec.ProviderID = strings.Replace(node.Spec.ProviderID, azure.Subscription, subscription, 1)
			}
		}
		for i := range r.opts.NodeCount(region) {
			added := node(region, i)
			added.Edit = edit
			r.nodes = append(r.nodes, added)
		}
	}
	return r.AddNodes(ctx, r.nodes...)
}

func (r *Rig) sandboxOptions() sandbox.Options {
	clouds := r.opts.Clouds
	clouds.Hetzner.ActionTime, clouds.WrapAWS = ActionTime, r.recorder.wrap
	clouds.NoAccount = slices.Clone(sandbox.Providers)
	// spanlb learns of raised limits from the replies of Hetzner and Linode, but must be told of the others'.
	if clouds.Azure.Limits.Writes < 0 {
		clouds.AzureAccount = map[string]string{"request-rate-factor": "10000"}
	}
	if clouds.GCP.Limits.Writes < 0 {
		clouds.GCPAccount = map[string]string{"requests-per-minute": "1000000"}
	}
	if limits := clouds.AWS.Limits; limits != nil && len(limits.Rates) == 0 {
		clouds.AWSAccount = map[string]string{"request-rate-factor": "10000"}
	}
	for _, region := range r.opts.Regions {
		clouds.NoAccount = slices.DeleteFunc(clouds.NoAccount, func(name string) bool {
			return name == region.Provider && name != "azure"
		})
	}
	return sandbox.Options{
		Dir: r.opts.Dir, NoPods: true, NoController: true,
		Sim: sim.Options{TimeScale: 1, Latency: Latency}, Clouds: clouds,
		AuditRule: auditRule, APIServerArgs: []string{"--service-node-port-range=20000-32767"},
	}
}
