// Package status explains what the controller has written of each Service. It
// asks no cloud, and needs no more than a tenant's right to read Services and
// RegionalBalancers.
package status

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/spanlb/spanlb/orchestrator/internal/command/render"
	"github.com/spanlb/spanlb/orchestrator/internal/command/snapshot"
	"github.com/spanlb/spanlb/orchestrator/internal/model/decide"
	"github.com/spanlb/spanlb/orchestrator/internal/model/settings"
	"github.com/spanlb/spanlb/regions"
	"github.com/spanlb/spanlb/regions/v1alpha1"
)

// ErrNoService means that the Service asked for is not there.
var ErrNoService = errors.New("there is no Service")

// Query says which Services to report on. Empty fields mean all.
type Query struct {
	Catalog             *settings.Catalog
	ControllerNamespace string
	Namespace, Name     string
}

type collector struct {
	Query
	*snapshot.Snapshot
	// world is nil if the nodes, accounts or endpoints could not be read.
	world *decide.World
	// key is the Service at hand.
	key snapshot.Key
}

// Collect reads the state of the Services.
func Collect(ctx context.Context, r client.Reader, q Query) (*Report, error) {
	c := &collector{Query: q, Snapshot: snapshot.New()}
	if err := cmp.Or(c.LoadBalancers(ctx, r, q.Namespace), c.LoadServices(ctx, r, q.Namespace)); err != nil {
		return nil, err
	}
	keys := c.chosen()
	if len(keys) == 0 && q.Name != "" {
		return nil, fmt.Errorf("%w %s in %s", ErrNoService, q.Name, cmp.Or(prefixed("namespace ", q.Namespace), "any namespace"))
	}
	// These only add reasons and names to the messages, so a tenant does without.
	if slices.ContainsFunc(keys, c.troubled) && cmp.Or(c.LoadAccounts(ctx, r), c.LoadNodes(ctx, r), c.LoadSlices(ctx, r, q.Namespace)) == nil {
		c.world = new(c.World(q.Catalog))
	}
	report := &Report{namespace: q.Namespace}
	if leader, _ := snapshot.Leader(ctx, r, q.ControllerNamespace); leader == snapshot.Lapsed {
		report.Problems = append(report.Problems, Problem{Warning, "NoController", "no controller holds the lease, so all this may be out of date", c.findController()})
	}
	for _, c.key = range keys {
		report.Services = append(report.Services, c.service())
	}
	return report, nil
}

func prefixed(prefix, text string) string {
	if text == "" {
		return ""
	}
	return prefix + text
}

func (c *collector) findController() string {
	return "check that the controller runs: kubectl get pods -n " + c.ControllerNamespace
}

// chosen includes other controllers' Services while they are pending: they may
// have been meant for spanlb.
func (c *collector) chosen() []snapshot.Key {
	keys := slices.AppendSeq(slices.Collect(maps.Keys(c.Services)), maps.Keys(c.Balancers))
	slices.SortFunc(keys, snapshot.Compare)
	return slices.DeleteFunc(slices.Compact(keys), func(key snapshot.Key) bool {
		svc := c.Services[key]
		switch {
		case c.Name != "":
			return key.Name != c.Name
		case len(c.Balancers[key]) > 0:
			return false
		case svc.Spec.Type != corev1.ServiceTypeLoadBalancer || svc.Labels[v1alpha1.ServiceLabel] != "":
			return true
		}
		return !c.Catalog.Claims(svc) && len(svc.Status.LoadBalancer.Ingress) > 0 && condition(svc, v1alpha1.ServiceReady) == nil
	})
}

func condition(svc *corev1.Service, name string) *metav1.Condition {
	return meta.FindStatusCondition(svc.Status.Conditions, name)
}

func (c *collector) troubled(key snapshot.Key) bool {
	svc := c.Services[key]
	return svc != nil && (meta.IsStatusConditionFalse(svc.Status.Conditions, v1alpha1.ServiceReady) || meta.IsStatusConditionTrue(svc.Status.Conditions, v1alpha1.ServiceWarning))
}

func (c *collector) service() Service {
	s := Service{Namespace: c.key.Namespace, Name: c.key.Name}
	for _, rb := range c.Balancers[c.key] {
		s.Regions = append(s.Regions, regionOf(rb))
	}
	svc := c.Services[c.key]
	switch {
	case svc == nil:
		s.state = "Gone"
		s.Problems = append(s.Problems, Problem{Blocking, "Orphaned", "the Service is gone, and its balancers are not", "restore the Service, or delete them with `spanlb gc --delete`"})
	case condition(svc, v1alpha1.ServiceReady) != nil:
		c.readConditions(&s, svc)
	case c.Catalog.Claims(svc):
		s.Claimed = true
		s.Problems = append(s.Problems, Problem{Blocking, "NotSeen", "the controller has not acted on the Service yet", c.findController()})
	default:
		cause, next := snapshot.WhyUnclaimed(svc)
		s.Problems = append(s.Problems, Problem{Blocking, "NotClaimed", "spanlb does not claim the Service, as " + cause, next})
	}
	if svc != nil && svc.DeletionTimestamp != nil {
		s.state = "Deleting"
	}
	slices.SortFunc(s.Regions, compareRegions)
	return s
}

func compareRegions(a, b Region) int {
	return cmp.Or(cmp.Compare(a.Provider, b.Provider), cmp.Compare(a.Region, b.Region), cmp.Compare(a.Generation, b.Generation))
}

func regionOf(rb *v1alpha1.RegionalBalancer) Region {
	status := rb.Status
	r := Region{
		Provider: rb.Spec.Provider, Region: rb.Spec.Region, Generation: rb.Spec.Generation, account: rb.Spec.Account,
		Phase: string(cmp.Or(status.Phase, v1alpha1.Provisioning)), ID: status.ID, DNS: dnsState(rb),
		HealthyTargets: status.HealthyTargets, TotalTargets: status.TotalTargets, MonthlyPrice: render.Stored(status.MonthlyPrice),
	}
	for _, a := range status.Addresses {
		r.Addresses = append(r.Addresses, a.IP)
	}
	return r
}

func dnsState(rb *v1alpha1.RegionalBalancer) string {
	switch status := rb.Status; {
	case rb.Spec.DNS.Hostname == "":
		return "off"
	case status.Phase.InDNS() && (status.HealthyTargets == 0 || status.NoBackends):
		return "unhealthy"
	case status.Phase.InDNS():
		return "published"
	case status.UnansweredAt != nil:
		return "withdrawn"
	case status.WithdrawnAt != nil:
		return "withdrawing"
	}
	return "unpublished"
}

func (c *collector) readConditions(s *Service, svc *corev1.Service) {
	ready := condition(svc, v1alpha1.ServiceReady)
	s.Claimed, s.Hostname = true, svc.Annotations[v1alpha1.HostnameAnnotation]
	s.Ready, s.Serving = ready.Status == metav1.ConditionTrue, meta.IsStatusConditionTrue(svc.Status.Conditions, v1alpha1.ServiceServing)
	if !c.troubled(c.key) {
		return
	}
	reasons := c.reasons()
	if !s.Ready {
		c.spread(s, ready, Blocking, reasons)
	}
	if warning := condition(svc, v1alpha1.ServiceWarning); warning != nil && warning.Status == metav1.ConditionTrue {
		c.spread(s, warning, Warning, reasons)
	}
}

// reasons maps the lines of the conditions to their reasons: a condition
// keeps only that of its first line.
func (c *collector) reasons() map[string]string {
	reasons := map[string]string{}
	if c.world != nil {
		d := c.Decide(*c.world, c.key)
		for _, p := range slices.Concat(d.Problems, d.Warnings) {
			reasons[p.String()] = p.Reason
		}
	}
	for _, rb := range c.Balancers[c.key] {
		prefix := settings.RegionOf(rb).String() + ": "
		for _, w := range rb.Status.Warnings {
			reasons[prefix+w.Message], reasons[w.Message] = w.Reason, w.Reason
		}
		if ready := meta.FindStatusCondition(rb.Status.Conditions, v1alpha1.ConditionReady); ready != nil {
			reasons[prefix+ready.Message] = ready.Reason
		}
	}
	return reasons
}

// A provider has no dot, which tells a region from an annotation's key.
var regionalLine = regexp.MustCompile(`^([a-z0-9_-]+)/([a-z0-9._-]+): (.*)$`)

// spread puts each line of a condition under the region that it names.
func (c *collector) spread(s *Service, condition *metav1.Condition, severity string, reasons map[string]string) {
	for i, line := range strings.Split(condition.Message, "\n") {
		p := Problem{Severity: severity, Reason: reasons[line], Message: line}
		if i == 0 {
			p.Reason = cmp.Or(p.Reason, condition.Reason)
		}
		parts := regionalLine.FindStringSubmatch(line)
		if parts == nil {
			p.Next = c.next(p.Reason, "")
			s.Problems = append(s.Problems, p)
			continue
		}
		r := s.newest(regions.Region{Provider: parts[1], Name: parts[2]})
		if p.Reason == "" && severity == Blocking && r.Generation > 0 && (r.HealthyTargets == 0 || r.DNS == "unhealthy") {
			if p.Reason = "NoHealthyTargets"; len(r.Addresses) == 0 {
				p.Reason = "Provisioning"
			}
		}
		p.Message, p.Next = parts[3], c.next(p.Reason, r.account)
		r.Problems = append(r.Problems, p)
	}
}

// newest returns a region's last generation, or an entry for its refusal.
func (s *Service) newest(region regions.Region) *Region {
	var found *Region
	for i := range s.Regions {
		if r := &s.Regions[i]; r.Provider == region.Provider && r.Region == region.Name && (found == nil || r.Generation > found.Generation) {
			found = r
		}
	}
	if found == nil {
		s.Regions = append(s.Regions, Region{Provider: region.Provider, Region: region.Name, Phase: "Refused", DNS: "unpublished"})
		found = &s.Regions[len(s.Regions)-1]
	}
	return found
}
