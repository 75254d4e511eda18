// Package drain creates and deletes RegionDrains, and follows their effect. It calls no cloud.
package drain

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"unicode/utf8"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/spanlb/spanlb/orchestrator/internal/command/snapshot"
	"github.com/spanlb/spanlb/orchestrator/internal/model/decide"
	"github.com/spanlb/spanlb/orchestrator/internal/model/drains"
	"github.com/spanlb/spanlb/orchestrator/internal/model/settings"
	"github.com/spanlb/spanlb/orchestrator/internal/model/timeline"
	"github.com/spanlb/spanlb/providers"
	"github.com/spanlb/spanlb/regions"
	"github.com/spanlb/spanlb/regions/v1alpha1"
)

// maxReason is the CRD's limit.
const maxReason = 256

// Cluster is what the commands know of a cluster.
type Cluster struct {
	client client.Client
	*snapshot.Snapshot
	// known has the regions with a node or a balancer.
	known []regions.Region
	// Unsure is set if Assess may count a dead region as healthy. It stops only a drain that is not forced.
	Unsure error
}

// Load reads a cluster.
func Load(ctx context.Context, c client.Client, catalog *settings.Catalog) (*Cluster, error) {
	s := snapshot.New()
	if err := s.LoadDrains(ctx, c); errors.Is(err, snapshot.ErrNoCRDs) {
		return nil, errors.New("the cluster lacks the RegionDrain CRD; install or upgrade spanlb's chart")
	} else if err != nil {
		return nil, err
	}
	if err := cmp.Or(s.LoadNodes(ctx, c), s.LoadAccounts(ctx, c), s.LoadBalancers(ctx, c, "")); err != nil {
		return nil, err
	}
	cluster := &Cluster{client: c, Snapshot: s, known: s.Regions(s.World(catalog))}
	// Older roles and CRDs lack the histories, and must keep working.
	err := s.LoadHistories(ctx, c, "")
	if err != nil && !apierrors.IsForbidden(err) && !errors.Is(err, snapshot.ErrNoCRDs) {
		cluster.Unsure = fmt.Errorf("the other regions' probes are not known; try again, or give --force: %w", err)
	}
	return cluster, nil
}

// Scope reads PROVIDER[/REGION], and refuses one that is neither in use nor drained.
func (c *Cluster) Scope(text string) (drains.Scope, error) {
	typed := strings.TrimSuffix(strings.ToLower(strings.TrimSpace(text)), "/")
	var scopes []drains.Scope
	for _, r := range c.known {
		scopes = append(scopes, drains.Scope(r), drains.Scope{Provider: r.Provider})
	}
	for _, name := range slices.Sorted(maps.Keys(c.Drains)) {
		scopes = append(scopes, drains.ScopeOf(c.Drains[name]))
	}
	if i := slices.IndexFunc(scopes, func(s drains.Scope) bool { return s.String() == typed }); i >= 0 {
		return scopes[i], nil
	}
	if len(scopes) == 0 {
		return drains.Scope{}, fmt.Errorf("%.100q is not known: the cluster has no region; see `spanlb doctor`", text)
	}
	// The provider may have been left out, so a region's own name is a candidate too.
	var candidates providers.Table
	meaning := map[string]drains.Scope{}
	for _, s := range scopes {
		for _, name := range []string{s.String(), cmp.Or(s.Name, s.Provider)} {
			candidates, meaning[name] = append(candidates, providers.Declaration{Key: name}), s
		}
	}
	return drains.Scope{}, fmt.Errorf("%.100q has no node and no balancer; did you mean %s?",
		text, meaning[settings.Nearest(candidates, typed)])
}

// Assess says what draining a scope would do to each Service that has a balancer in it.
func (c *Cluster) Assess(scope drains.Scope) *Report {
	r := &Report{Scope: scope.String()}
	for _, key := range slices.SortedFunc(maps.Keys(c.Balancers), snapshot.Compare) {
		s := Service{Namespace: key.Namespace, Name: key.Name}
		var affected, named bool
		observed, _ := c.Observe(key)
		for _, rb := range c.Balancers[key] {
			switch region, status := settings.RegionOf(rb), rb.Status; {
			case !status.Phase.InDNS():
			case scope.Covers(region):
				affected, named = true, rb.Spec.DNS.Hostname != ""
			// A region whose last node is leaving will not serve for long.
			case observed[rb.Name].Health == timeline.IsHealthy && c.Drains.Of(region) == nil &&
				(status.Drain == nil || status.Drain.Cause != v1alpha1.ByLastNode):
				s.Others = append(s.Others, region.String())
			}
		}
		if affected {
			s.Others = slices.Compact(slices.Sorted(slices.Values(s.Others)))
			s.Unnamed, s.StaysAnswered = !named, !named || len(s.Others) == 0
			r.Services = append(r.Services, s)
		}
	}
	return r
}

// Drain makes sure that a RegionDrain has the scope. It reuses one of any name, such as one from Git.
func (c *Cluster) Drain(ctx context.Context, scope drains.Scope, reason string) error {
	if utf8.RuneCountInString(reason) > maxReason {
		return fmt.Errorf("--reason is longer than %d characters", maxReason)
	}
	for _, d := range c.Drains {
		if drains.ScopeOf(d) != scope {
			continue
		}
		if reason == "" || reason == d.Spec.Reason {
			return nil
		}
		next := d.DeepCopy()
		next.Spec.Reason = reason
		return c.client.Patch(ctx, next, client.MergeFrom(d))
	}
	return c.client.Create(ctx, &v1alpha1.RegionDrain{
		ObjectMeta: metav1.ObjectMeta{Name: decide.RegionName(regions.Region(scope))},
		Spec:       v1alpha1.RegionDrainSpec{Provider: scope.Provider, Region: scope.Name, Reason: reason},
	})
}

// Undrain deletes the RegionDrains within PROVIDER[/REGION], or the only one for "".
func (c *Cluster) Undrain(ctx context.Context, text string) (*Undrained, error) {
	var all []string
	for _, d := range c.Drains {
		all = append(all, drains.ScopeOf(d).String())
	}
	switch all = slices.Compact(slices.Sorted(slices.Values(all))); {
	case text != "":
	case len(all) == 0:
		return &Undrained{}, nil
	case len(all) == 1:
		text = all[0]
	default:
		return nil, fmt.Errorf("name one of the drains: %s", strings.Join(all, ", "))
	}
	scope, err := c.Scope(text)
	if err != nil {
		return nil, err
	}
	if scope.Name != "" && slices.Contains(all, scope.Provider) {
		return nil, fmt.Errorf("all of %s is drained; drain the regions that must stay out, then run "+
			"`kubectl delete regiondrain %s`, or end it all with `spanlb undrain %[1]s`",
			scope.Provider, c.Drains.Of(regions.Region{Provider: scope.Provider}).Name)
	}
	report := &Undrained{}
	for _, name := range slices.Sorted(maps.Keys(c.Drains)) {
		if d := c.Drains[name]; scope.Covers(regions.Region(drains.ScopeOf(d))) {
			if err := c.client.Delete(ctx, d); client.IgnoreNotFound(err) != nil {
				return nil, err
			}
			report.Scopes = append(report.Scopes, drains.ScopeOf(d).String())
		}
	}
	return report, nil
}
