package balancerloop

import (
	"cmp"
	"context"
	"slices"

	corev1 "k8s.io/api/core/v1"

	"github.com/spanlb/spanlb/orchestrator/internal/cluster"
	"github.com/spanlb/spanlb/orchestrator/internal/model/accounts"
	"github.com/spanlb/spanlb/orchestrator/internal/model/settings"
	"github.com/spanlb/spanlb/providers"
	"github.com/spanlb/spanlb/regions/v1alpha1"
)

// prepare completes the spec with all that takes I/O, and checks the grants
// once more. It returns warnings.
func (p *pass) prepare(ctx context.Context, svc *corev1.Service, w *wish, spec *providers.Spec) ([]providers.Problem, error) {
	if spec.Mode != providers.Serve {
		return nil, nil
	}
	if p.observed.ID != "" {
		// A balancer that has been adopted, and then deleted, is made anew.
		spec.Adopt = nil
	}
	if err := w.account.Permit(p.rb.Namespace, w.reading.Uses, len(spec.Adopt) > 0); err != nil {
		return nil, err
	}
	generations, err := w.session.Generations(ctx, spec.Owner)
	if err != nil {
		return nil, err
	}
	if p.observed.Generation == 0 {
		spec.Owner.Generation = p.takeBack(generations)
	}
	i := slices.IndexFunc(generations, func(b providers.Balancer) bool { return b.Owner.Generation == spec.Owner.Generation })
	// A preserved balancer is taken back only by a Service that could have made it.
	exists, running := i >= 0, i >= 0 && !generations[i].Preserved
	if !exists && p.rb.Status.Phase == v1alpha1.Draining {
		// A new balancer would have a new address, which no client holds.
		return nil, providers.Working(maxBackoff, "the balancer is not in the cloud, and is not wanted")
	}
	if !exists {
		if err := p.mayCreate(w); err != nil {
			return nil, err
		}
	}
	notes, err := p.reserve(ctx, svc, w, spec, running)
	if err != nil {
		return nil, err
	}
	missing, err := p.certificates(ctx, w.reading.TLSSecrets, spec, running)
	if err != nil {
		return nil, err
	}
	if !exists && p.observed.ID == "" {
		if err := w.session.Admit(spec.Owner, w.account); err != nil {
			return nil, err
		}
	}
	// Stored before the first write, the generation shows any later process
	// that the cloud may hold something.
	if p.observed.Generation == 0 {
		p.observed.Generation = spec.Owner.Generation
		if err := p.save(ctx); err != nil {
			p.observed.Generation = 0
			return nil, err
		}
	}
	return append(notes, missing...), nil
}

// mayCreate refuses a balancer that may be in the cloud already, as another
// install's or under a generation that this cluster has forgotten.
func (p *pass) mayCreate(w *wish) error {
	// A site's balancers are in the cluster, and were restored with it.
	if w.account.Restoring && !w.account.Cloud.OnPremises {
		p.observed.HealthyTargets = 0
		return providers.NeedsUser(string(v1alpha1.Restoring),
			"the cloud has no such balancer, and none is made while CloudAccount %s has the annotation %s; apply your present manifests, then remove it",
			w.account.Name, accounts.RestoringAnnotation)
	}
	if p.observed.ID != "" && w.account.Cloud.OnPremises {
		return nil
	}
	return p.pool.Original()
}

// takeBack returns the generation to use in the cloud. A region's first
// RegionalBalancer takes the newest balancer that is there already: one that
// was preserved, or whose objects were lost.
func (p *pass) takeBack(generations []providers.Balancer) int32 {
	siblings := p.View.Balancers.OfService(cluster.ServiceOf(p.rb))
	if len(generations) == 0 || slices.ContainsFunc(siblings, func(o *v1alpha1.RegionalBalancer) bool {
		return o.Name != p.rb.Name && settings.RegionOf(o) == settings.RegionOf(p.rb)
	}) {
		return p.rb.Spec.Generation
	}
	return slices.MaxFunc(generations, func(a, b providers.Balancer) int { return cmp.Compare(a.Owner.Generation, b.Owner.Generation) }).Owner.Generation
}
