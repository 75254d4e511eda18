package balancerloop

import (
	"context"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/spanlb/spanlb/orchestrator/internal/cluster"
	"github.com/spanlb/spanlb/orchestrator/internal/controller/claims"
	"github.com/spanlb/spanlb/orchestrator/internal/controller/sessions"
	"github.com/spanlb/spanlb/orchestrator/internal/model/accounts"
	"github.com/spanlb/spanlb/orchestrator/internal/model/settings"
	"github.com/spanlb/spanlb/providers"
	"github.com/spanlb/spanlb/regions/v1alpha1"
)

// ReasonNotHere marks an address that names no provider and is not in this
// balancer's account. It is a fault only if every region says so.
const ReasonNotHere = "AddressNotFound"

// resolveEvery is how many resyncs a running balancer's addresses go without
// being looked up. Linode allows only a few such lookups a minute.
const resolveEvery = 10

// resolution is the last lookup of a balancer's addresses that found no fault.
type resolution struct {
	at       time.Time
	wish     *wish
	reserved []providers.Reservation
	notes    []providers.Problem
}

// reserve puts this region's reserved addresses in the spec. A change of
// targets neither costs a lookup nor waits for one that fails.
func (p *pass) reserve(ctx context.Context, svc *corev1.Service, w *wish, spec *providers.Spec, running bool) ([]providers.Problem, error) {
	last := p.resolved
	stands := running && last.wish != nil && last.wish.account == w.account && last.wish.session == w.session &&
		slices.Equal(last.wish.spec.Regions, w.spec.Regions) && slices.Equal(last.wish.spec.Addresses, spec.Addresses)
	if !stands || time.Since(last.at) > resolveEvery*p.Resync {
		notes, err := p.lookUp(ctx, svc, w, spec, running)
		if err == nil {
			p.resolved = resolution{}
			if len(spec.Addresses) > 0 && !slices.ContainsFunc(notes, func(n providers.Problem) bool { return n.Reason != ReasonNotHere }) {
				p.resolved = resolution{time.Now(), w, spec.Reserved, notes}
			}
		}
		if err == nil || !stands {
			return slices.Clone(notes), err
		}
	}
	spec.Reserved = last.reserved
	return slices.Clone(last.notes), nil
}

// lookUp resolves the listed addresses. A fault in them stops a new balancer,
// and is only a warning for one that is running.
func (p *pass) lookUp(ctx context.Context, svc *corev1.Service, w *wish, spec *providers.Spec, running bool) (notes []providers.Problem, err error) {
	var elsewhere []string
	for _, request := range spec.Addresses {
		r, err := p.resolve(ctx, w.session, spec.Since, w.spec.Regions, request.Value)
		if err == nil {
			err = p.vet(ctx, w, request, r)
		}
		if e := providers.AsError(err); e != nil {
			if e.Kind != providers.KindNeedsUser || !running {
				return nil, err
			}
			spec.Reserved, err = p.held(ctx, w.session, spec.Since)
			return append(notes, e.Problem), err
		}
		switch {
		case r == nil:
			notes = append(notes, providers.Problemf(ReasonNotHere, "%q is not reserved in the account of any of the Service's regions, so they use ordinary addresses", request.Value))
		case r.Region != p.rb.Spec.Region:
			elsewhere = append(elsewhere, request.Value+" is in "+r.Region)
		case !slices.Contains(spec.Reserved, *r):
			spec.Reserved = append(spec.Reserved, *r)
		}
	}
	if len(elsewhere) > 0 && len(spec.Reserved) == 0 && p.observed.Generation == 0 {
		p.event(svc, corev1.EventTypeNormal, "OrdinaryAddress", "this region gets ordinary addresses, as "+strings.Join(elsewhere, " and "))
	}
	return notes, nil
}

func (p *pass) resolve(ctx context.Context, session *sessions.Session, since time.Time, others []string, name string) (r *providers.Reservation, err error) {
	own := p.rb.Spec.Region
	regions := append([]string{own}, slices.DeleteFunc(slices.Clone(others), func(r string) bool { return r == own })...)
	err = session.Call(ctx, func(ctx context.Context) (err error) {
		r, err = session.Driver.Resolve(ctx, session.Query(since, regions...), name)
		return err
	})
	return r, err
}

// vet says why a listed address stops this region, if it does.
func (p *pass) vet(ctx context.Context, w *wish, request v1alpha1.AddressRequest, r *providers.Reservation) error {
	switch {
	case r == nil && request.Required:
		return providers.NeedsUser(providers.ReasonAddressUnavailable, "%q is not a reserved address in CloudAccount %s; reserve it, or correct the Service", request.Value, w.account.Name)
	case r == nil:
		return nil
	case r.Region == p.rb.Spec.Region:
		return p.claim(ctx, w.account, *r)
	case request.Anchored && !slices.Contains(w.spec.Regions, r.Region):
		return providers.NeedsUser(providers.ReasonAddressUnavailable, "%q is in %s, which is none of the Service's regions; run its Pods there, or list an address in %s", request.Value, r.Region, p.rb.Spec.Region)
	}
	// It stays the Service's while its own region has no balancer. If it cannot
	// be had, that is for its region to say.
	if e := providers.AsError(p.claim(ctx, w.account, *r)); e != nil && e.Kind != providers.KindNeedsUser {
		return e
	}
	return nil
}

func (p *pass) claim(ctx context.Context, account *accounts.Account, r providers.Reservation) error {
	if err := account.PermitAddress(p.rb.Namespace, settings.Held(r)); err != nil {
		return err
	}
	return claims.Claim(ctx, p.View, account.Name, cluster.ServiceOf(p.rb), r)
}

// held resolves the reserved addresses that the balancer is known to have.
func (p *pass) held(ctx context.Context, session *sessions.Session, since time.Time) ([]providers.Reservation, error) {
	var all []providers.Reservation
	for _, address := range p.observed.Reserved {
		r, err := p.resolve(ctx, session, since, nil, address.Address)
		if err != nil {
			return nil, err
		}
		if r != nil {
			all = append(all, *r)
		}
	}
	return all, nil
}
