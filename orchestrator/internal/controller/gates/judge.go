package gates

import (
	"cmp"
	"context"
	"fmt"
	"net/netip"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/spanlb/spanlb/orchestrator/internal/cluster"
	"github.com/spanlb/spanlb/orchestrator/internal/model/decide"
	"github.com/spanlb/spanlb/orchestrator/internal/model/settings"
	"github.com/spanlb/spanlb/placement"
	"github.com/spanlb/spanlb/regions"
	"github.com/spanlb/spanlb/regions/v1alpha1"
)

// deadAfter is how long a balancer must fail without a break before its Pods stop waiting.
// One failed request must not start a rollout into a region that is half built.
const deadAfter = time.Minute

// Reasons of the Pod's condition.
const (
	reasonWaiting = "WaitingForBalancer"
	reasonReady   = "BalancerReady"
	// The Pod is the Service's first, or no balancer depends on where it runs.
	reasonNotNeeded = "NothingToWaitFor"
	reasonRefused   = "RegionRefused"
	reasonFailing   = "BalancerFailing"
	reasonTimedOut  = "GateTimedOut"
)

type verdict struct {
	open            bool
	reason, message string
}

// early reports whether the gate opens although the Pod can get no traffic.
func (v verdict) early() bool {
	return v.open && v.reason != reasonReady && v.reason != reasonNotNeeded
}

// failures has the time at which each RegionalBalancer was first seen to fail.
type failures map[types.UID]time.Time

// judge is one look at a namespace's closed gates.
type judge struct {
	view                  *cluster.View
	world                 decide.World
	services              []service
	failedBefore, failing failures
}

// service is a claimed Service that selects a Pod with a closed gate.
type service struct {
	key      types.NamespacedName
	selector labels.Selector
	settings *settings.Service
	decide.Decision
}

func (j *judge) load(ctx context.Context, namespace string, gated []corev1.Pod) error {
	var all corev1.ServiceList
	if err := j.view.Client.List(ctx, &all, client.InNamespace(namespace), client.UnsafeDisableDeepCopy); err != nil {
		return err
	}
	// The order fixes which Service a condition names.
	slices.SortFunc(all.Items, func(a, b corev1.Service) int { return strings.Compare(a.Name, b.Name) })
	j.world = j.view.World()
	for i := range all.Items {
		svc := &all.Items[i]
		s := service{key: client.ObjectKeyFromObject(svc), selector: labels.SelectorFromValidatedSet(svc.Spec.Selector)}
		if len(svc.Spec.Selector) == 0 || svc.DeletionTimestamp != nil || !j.view.Catalog.Claims(svc) ||
			!slices.ContainsFunc(gated, func(p corev1.Pod) bool { return s.selects(&p) }) {
			continue
		}
		endpoints, err := j.view.Slices(ctx, s.key)
		if err != nil {
			return err
		}
		pods := endpoints.Pods()
		if cluster.Best(pods) != placement.Ready {
			// No old Pod is left to protect, and waiting would only prolong the outage.
			continue
		}
		for _, p := range gated {
			if s.selects(&p) {
				// The EndpointSlice may not list the Pod yet.
				pods[p.Spec.NodeName] = max(pods[p.Spec.NodeName], placement.Starting)
			}
		}
		s.settings = j.world.Catalog.Read(svc)
		s.Decision = j.world.Decide(s.settings, pods, j.view.Balancers.OfService(s.key))
		j.services = append(j.services, s)
	}
	return nil
}

func (s service) selects(p *corev1.Pod) bool { return s.selector.Matches(labels.Set(p.Labels)) }

// verdict opens a gate when all of the Pod's Services allow it.
func (j *judge) verdict(p *corev1.Pod) verdict {
	result := verdict{true, reasonNotNeeded, "it is a Service's first Pod, or no balancer depends on its node"}
	for _, s := range j.services {
		if !s.selects(p) {
			continue
		}
		v := j.verdictOf(s, p)
		if !v.open {
			// A Pod's containers become ready without a change of its EndpointSlice.
			j.view.Wake(s.key)
		}
		if result.open && (!v.open || v.early() || v.reason == reasonReady && !result.early()) {
			result = v
		}
	}
	return result
}

func (j *judge) verdictOf(s service, p *corev1.Pod) verdict {
	node, region := j.world.Map.Node(p.Spec.NodeName)
	say := func(open bool, reason, format string) verdict {
		return verdict{open, reason, fmt.Sprintf(format, "the balancer of Service "+s.key.Name+" in "+region.String())}
	}
	podTargets := s.settings.Clouds[region.Provider].PodTargets
	if node == nil || !node.Eligible() || !s.settings.Local() && !podTargets || !slices.Contains(s.Wanted, region) {
		return verdict{open: true, reason: reasonNotNeeded}
	}
	i := slices.IndexFunc(s.Balancers, func(b decide.Desired) bool {
		return b.Current && b.Spec.Provider == region.Provider && b.Spec.Region == region.Name
	})
	refused := slices.ContainsFunc(s.Problems, func(p decide.Problem) bool {
		return p.Region == region || p.Region == regions.Region{}
	})
	switch {
	case i < 0 && refused, i >= 0 && (s.Balancers[i].Frozen || s.Balancers[i].Spec.Closed):
		return say(true, reasonRefused, "%s is refused; the Service's conditions say why")
	case i < 0 || s.Balancers[i].Existing == nil:
		return say(false, reasonWaiting, "waiting for %s to be built")
	}
	b := s.Balancers[i]
	seen := j.view.Balancers.Seen(b.Existing)
	healthy := func(ip corev1.PodIP) bool {
		address, _ := netip.ParseAddr(ip.IP) // The API server has checked it.
		return slices.Contains(seen.HealthyEndpoints, address)
	}
	listed := slices.ContainsFunc(seen.Nodes, func(n *regions.Node) bool { return n.Name == node.Name })
	switch status := b.Existing.Status; {
	case !slices.Contains(b.Targets.Nodes, node) && !slices.Contains(b.Targets.Standby, node):
		// A node selector, or another account, keeps the node out of this balancer.
		return verdict{open: true, reason: reasonNotNeeded}
	case podTargets && slices.ContainsFunc(p.Status.PodIPs, healthy):
		return say(true, reasonReady, "%s reports the Pod healthy")
	case !podTargets && listed && status.Applied != nil && len(status.Addresses) > 0:
		// Under Local a node fails its checks until the Pod is ready, so waiting for health would deadlock.
		return say(true, reasonReady, "%s lists the Pod's node")
	case j.dead(b.Existing):
		return say(true, reasonFailing, "%s keeps failing; the Service's conditions say why")
	case status.Applied == nil:
		return say(false, reasonWaiting, "waiting for %s to be built")
	}
	return say(false, reasonWaiting, "waiting for %s to take the Pod as a target")
}

func (j *judge) dead(rb *v1alpha1.RegionalBalancer) bool {
	if _, failed := j.view.Failure(rb); !failed {
		return false
	}
	since := cmp.Or(j.failedBefore[rb.UID], time.Now())
	j.failing[rb.UID] = since
	return time.Since(since) >= deadAfter
}
