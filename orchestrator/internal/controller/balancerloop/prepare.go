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
func (r *reconciliation) prepare(ctx context.Context, svc *corev1.Service, d *desired, spec *providers.Spec) ([]providers.Problem, error) {
	if spec.Mode != providers.Serve {
		return nil, nil
	}
	if r.observed.ID != "" {
		// A balancer that has been adopted, and then deleted, is made anew.
		spec.Adopt = nil
	}
	if err := d.account.Permit(r.rb.Namespace, d.reading.Uses, len(spec.Adopt) > 0); err != nil {
		return nil, err
	}
	generations, err := d.session.Generations(ctx, spec.Owner)
	if err != nil {
		return nil, err
	}
	if r.observed.Generation == 0 {
		spec.Owner.Generation = r.cloudGeneration(generations)
	}
	i := slices.IndexFunc(generations, func(b providers.Balancer) bool { return b.Owner.Generation == spec.Owner.Generation })
	// A preserved balancer is taken back only by a Service that could have made it.
	exists, running := i >= 0, i >= 0 && !generations[i].Preserved
	if !exists && r.rb.Status.Phase == v1alpha1.Draining {
		// A new balancer would have a new address, which no client holds.
		return nil, providers.Working(maxBackoff, "the balancer is not in the cloud, and is not wanted")
	}
	if !exists {
		if err := r.mayCreate(d); err != nil {
			return nil, err
		}
	}
	warnings, err := r.reserve(ctx, svc, d, spec, running)
	if err != nil {
		return nil, err
	}
	missing, err := r.certificates(ctx, d.reading.TLSSecrets, spec, running)
	if err != nil {
		return nil, err
	}
	if !exists && r.observed.ID == "" {
		if err := d.session.Admit(spec.Owner, d.account); err != nil {
			return nil, err
		}
	}
	// Stored before the first write, the generation shows any later process
	// that the cloud may hold something.
	if r.observed.Generation == 0 {
		r.observed.Generation = spec.Owner.Generation
		if err := r.save(ctx); err != nil {
			r.observed.Generation = 0
			return nil, err
		}
	}
	return append(warnings, missing...), nil
}

// mayCreate refuses a balancer that may be in the cloud already, as another
// install's or under a generation that this cluster has forgotten.
func (r *reconciliation) mayCreate(d *desired) error {
	// A site's balancers are in the cluster, and were restored with it.
	if d.account.Restoring && !d.account.Cloud.OnPremises {
		r.observed.HealthyTargets = 0
		return providers.NeedsUser(string(v1alpha1.Restoring),
			"the cloud has no such balancer, and none is made while CloudAccount %s has the annotation %s; apply your present manifests, then remove it",
			d.account.Name, accounts.RestoringAnnotation)
	}
	if r.observed.ID != "" && d.account.Cloud.OnPremises {
		return nil
	}
	return r.pool.MayCreate()
}

// cloudGeneration returns the generation to use in the cloud. A region's first
// RegionalBalancer takes the newest balancer that is there already: one that
// was preserved, or whose objects were lost.
func (r *reconciliation) cloudGeneration(generations []providers.Balancer) int32 {
	siblings := r.View.Balancers.OfService(cluster.ServiceOf(r.rb))
	if len(generations) == 0 || slices.ContainsFunc(siblings, func(o *v1alpha1.RegionalBalancer) bool {
		return o.Name != r.rb.Name && settings.RegionOf(o) == settings.RegionOf(r.rb)
	}) {
		return r.rb.Spec.Generation
	}
	return slices.MaxFunc(generations, func(a, b providers.Balancer) int { return cmp.Compare(a.Owner.Generation, b.Owner.Generation) }).Owner.Generation
}
