// Package status reports what the controller has written about each Service. It decides
// nothing and calls no cloud. Read access to Services and RegionalBalancers is enough to
// run it.
package status

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/spanlb/spanlb/orchestrator/internal/cluster"
	"github.com/spanlb/spanlb/orchestrator/internal/command/snapshot"
	"github.com/spanlb/spanlb/orchestrator/internal/model/money"
	"github.com/spanlb/spanlb/orchestrator/internal/model/problems"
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
	// key is the Service being reported.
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
		return nil, fmt.Errorf("%w %s in %s",
			ErrNoService, q.Name, cmp.Or(prefixed("namespace ", q.Namespace), "any namespace"))
	}
	if slices.ContainsFunc(keys, c.hasProblems) {
		// The accounts only add a Secret's name to the advice, and a tenant may not list them.
		_ = c.LoadAccounts(ctx, r)
	}
	report := &Report{namespace: q.Namespace}
	if report.Unrecorded = c.unrecorded(keys, c.LoadHistories(ctx, r, q.Namespace)); report.Unrecorded != "" {
		report.Notes = append(report.Notes, report.Unrecorded)
	}
	if leader, _ := snapshot.Leader(ctx, r, q.ControllerNamespace); leader == snapshot.Lapsed {
		report.Problems = append(report.Problems, Problem{
			Warning, "NoController", "no controller holds the lease, so all this may be out of date",
			c.findController(),
		})
	}
	for _, c.key = range keys {
		report.Services = append(report.Services, c.service())
	}
	return report, c.addPolicies(ctx, r, report)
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

// chosen returns the Services to report. It includes other controllers' Services while they
// are pending, because they may have been meant for spanlb.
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
		return !c.Catalog.Claims(svc) && len(svc.Status.LoadBalancer.Ingress) > 0 &&
			condition(svc, v1alpha1.ServiceReady) == nil
	})
}

func condition(svc *corev1.Service, name string) *metav1.Condition {
	return meta.FindStatusCondition(svc.Status.Conditions, name)
}

func (c *collector) hasProblems(key snapshot.Key) bool {
	svc := c.Services[key]
	return svc != nil && (meta.IsStatusConditionFalse(svc.Status.Conditions, v1alpha1.ServiceReady) ||
		meta.IsStatusConditionTrue(svc.Status.Conditions, v1alpha1.ServiceWarning))
}

func (c *collector) service() Service {
	s := Service{Namespace: c.key.Namespace, Name: c.key.Name}
	observed, down := c.Observe(c.key)
	for _, rb := range c.Balancers[c.key] {
		r := regionOf(rb)
		r.Seen = observed[rb.Name]
		c.addRecorded(&r)
		s.Regions = append(s.Regions, r)
	}
	svc := c.Services[c.key]
	switch {
	case svc == nil:
		s.state = "Gone"
		s.Problems = append(s.Problems, Problem{
			Blocking, "Orphaned", "the Service is gone, and its balancers are not",
			"restore the Service, or delete them with `spanlb gc --delete`; " +
				"to free its ports on a shared one, delete its RegionalBalancer",
		})
	case condition(svc, v1alpha1.ServiceReady) != nil:
		c.readConditions(&s, svc)
		s.Down = down
	case slices.ContainsFunc(c.Balancers[c.key], justMade):
		s.Claimed, s.Hostname = true, svc.Annotations[v1alpha1.HostnameAnnotation]
		s.Problems = append(s.Problems,
			Problem{Blocking, "Provisioning", "the balancers are being set up", c.next("Provisioning", "")})
	case c.Catalog.Claims(svc):
		s.Claimed = true
		s.Problems = append(s.Problems,
			Problem{Blocking, "NotSeen", "the controller has not acted on the Service yet", c.findController()})
	default:
		cause, next := snapshot.WhyUnclaimed(svc)
		s.Problems = append(s.Problems,
			Problem{Blocking, "NotClaimed", "spanlb does not claim the Service, as " + cause, next})
	}
	if svc != nil && svc.DeletionTimestamp != nil {
		s.state = "Deleting"
	}
	slices.SortFunc(s.Regions, compareRegions)
	return s
}

func compareRegions(a, b Region) int {
	return cmp.Or(cmp.Compare(a.Provider, b.Provider), cmp.Compare(a.Region, b.Region),
		cmp.Compare(a.Generation, b.Generation))
}

func regionOf(rb *v1alpha1.RegionalBalancer) Region {
	status := rb.Status
	r := Region{
		Provider: rb.Spec.Provider, Region: rb.Spec.Region, Generation: rb.Spec.Generation, account: rb.Spec.Account,
		Phase: string(cmp.Or(status.Phase, v1alpha1.Provisioning)), ID: status.ID, DNS: dnsState(rb),
		HealthyTargets: status.HealthyTargets, TotalTargets: status.TotalTargets,
		MonthlyPrice: money.Stored(status.MonthlyPrice), Group: snapshot.GroupOf(rb),
	}
	if d := status.Drain; d != nil {
		r.Drain = &Drain{Cause: string(d.Cause), State: string(d.State), Reason: d.Reason}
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
	case status.Phase.InDNS() && status.Drain != nil && status.Drain.State == v1alpha1.DrainWithdrawing:
		return "withdrawing"
	case status.Phase.InDNS() && status.Drain != nil && status.Drain.State != v1alpha1.DrainStillAnswered:
		return "withdrawn"
	case status.Phase.InDNS() && (status.HealthyTargets == 0 || status.NoBackends):
		return "unhealthy"
	case status.Phase.InDNS():
		return "published"
	case status.Phase == v1alpha1.Ready:
		// It was withdrawn because it is closed, and nothing waits for the zone's servers.
	case status.UnansweredAt != nil:
		return "withdrawn"
	case status.WithdrawnAt != nil:
		return "withdrawing"
	}
	return "unpublished"
}

// justMade reports whether a Service's first status may still be waiting for this balancer.
func justMade(rb *v1alpha1.RegionalBalancer) bool {
	return time.Since(rb.CreationTimestamp.Time) < 2*cluster.StageTime
}

func (c *collector) readConditions(s *Service, svc *corev1.Service) {
	ready := condition(svc, v1alpha1.ServiceReady)
	s.Claimed, s.Hostname = true, svc.Annotations[v1alpha1.HostnameAnnotation]
	s.Ready = ready.Status == metav1.ConditionTrue
	s.Serving = meta.IsStatusConditionTrue(svc.Status.Conditions, v1alpha1.ServiceServing)
	if ready.Status == metav1.ConditionFalse {
		c.addProblems(s, ready, Blocking)
	}
	if warning := condition(svc, v1alpha1.ServiceWarning); warning != nil && warning.Status == metav1.ConditionTrue {
		c.addProblems(s, warning, Warning)
	}
}

// addProblems lists each of a condition's problems under the region that it names.
func (c *collector) addProblems(s *Service, condition *metav1.Condition, severity string) {
	for _, found := range problems.Parse(condition.Reason, condition.Message) {
		p := Problem{Severity: severity, Reason: cmp.Or(c.balancerReason(found), found.Reason), Message: found.Message}
		if found.Region == (regions.Region{}) {
			p.Next = c.next(p.Reason, "")
			s.Problems = append(s.Problems, p)
			continue
		}
		r := s.newest(found.Region)
		if p.Reason == "" && severity == Blocking {
			p.Reason = r.likelyReason()
		}
		p.Next = c.next(p.Reason, r.account)
		r.Problems = append(r.Problems, p)
	}
}

// balancerReason returns the reason that a RegionalBalancer gives for the same
// message, or "". It can be more exact: Throttled where the Service says Provisioning.
func (c *collector) balancerReason(p problems.Problem) (reason string) {
	for _, rb := range c.Balancers[c.key] {
		inRegion := p.Region == regions.Region{Provider: rb.Spec.Provider, Name: rb.Spec.Region}
		for _, w := range rb.Status.Warnings {
			if w.Message == p.Message && (inRegion || p.Region == regions.Region{}) {
				reason = w.Reason
			}
		}
		ready := meta.FindStatusCondition(rb.Status.Conditions, v1alpha1.ConditionReady)
		if ready != nil && ready.Message == p.Message && inRegion {
			reason = ready.Reason
		}
	}
	return reason
}

// likelyReason is for a line that has no reason, as an older controller writes them.
func (r *Region) likelyReason() string {
	switch {
	case r.Generation == 0 || r.HealthyTargets > 0 && r.DNS != "unhealthy":
		return ""
	case len(r.Addresses) == 0:
		return "Provisioning"
	}
	return "NoHealthyTargets"
}

// newest returns a region's newest generation. If the region has no balancer, it adds an
// entry with the phase Refused.
func (s *Service) newest(region regions.Region) *Region {
	var found *Region
	for i := range s.Regions {
		r := &s.Regions[i]
		inRegion := r.Provider == region.Provider && r.Region == region.Name
		if inRegion && (found == nil || r.Generation > found.Generation) {
			found = r
		}
	}
	if found == nil {
		s.Regions = append(s.Regions,
			Region{Provider: region.Provider, Region: region.Name, Phase: "Refused", DNS: "unpublished"})
		found = &s.Regions[len(s.Regions)-1]
	}
	return found
}
