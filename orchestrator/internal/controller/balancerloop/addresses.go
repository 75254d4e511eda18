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

// ReasonAddressNotFound marks an address that was listed without a provider and is not in
// this balancer's account. The Service gets a warning only if every region reports it.
const ReasonAddressNotFound = "AddressNotFound"

// resolveEvery is the number of resyncs between lookups of a running balancer's addresses.
// Linode allows only a few such lookups a minute.
const resolveEvery = 10

// resolution is the last successful lookup of a balancer's addresses.
type resolution struct {
	at       time.Time
	desired  *desired
	reserved []providers.Reservation
	warnings []providers.Problem
}

// reserve puts this region's reserved addresses in the spec. It reuses the last lookup
// where it can, so a change of targets costs no lookup and is not blocked by one that
// fails.
func (r *reconciliation) reserve(
	ctx context.Context, svc *corev1.Service, d *desired, spec *providers.Spec, running bool,
) ([]providers.Problem, error) {
	last := r.resolved
	was := last.desired
	reusable := running && was != nil && was.account == d.account && was.session == d.session &&
		slices.Equal(was.spec.Regions, d.spec.Regions) && slices.Equal(was.spec.Addresses, spec.Addresses)
	if !reusable || time.Since(last.at) > resolveEvery*r.Resync {
		warnings, err := r.lookUp(ctx, svc, d, spec, running)
		if err == nil {
			r.resolved = resolution{}
			isFault := func(n providers.Problem) bool { return n.Reason != ReasonAddressNotFound }
			if len(spec.Addresses) > 0 && !slices.ContainsFunc(warnings, isFault) {
				r.resolved = resolution{time.Now(), d, spec.Reserved, warnings}
			}
		}
		if err == nil || !reusable {
			return slices.Clone(warnings), err
		}
	}
	spec.Reserved = last.reserved
	return slices.Clone(last.warnings), nil
}

// lookUp resolves the listed addresses. An unusable address is an error for a new balancer.
// A running one gets a warning and keeps the addresses that it has.
func (r *reconciliation) lookUp(
	ctx context.Context, svc *corev1.Service, d *desired, spec *providers.Spec, running bool,
) (warnings []providers.Problem, err error) {
	var elsewhere []string
	for _, request := range spec.Addresses {
		res, err := r.resolve(ctx, d.session, spec.Since, d.spec.Regions, request.Value)
		if err == nil {
			err = r.checkAddress(ctx, d, request, res)
		}
		if e := providers.AsError(err); e != nil {
			if e.Kind != providers.KindNeedsUser || !running {
				return nil, err
			}
			spec.Reserved, err = r.held(ctx, d.session, spec.Since)
			return append(warnings, e.Problem), err
		}
		switch {
		case res == nil:
			warnings = append(warnings, providers.Problemf(ReasonAddressNotFound,
				"%q is not reserved in the account of any of the Service's regions, so they use ordinary addresses",
				request.Value))
		case res.Region != r.rb.Spec.Region:
			elsewhere = append(elsewhere, request.Value+" is in "+res.Region)
		case !slices.Contains(spec.Reserved, *res):
			spec.Reserved = append(spec.Reserved, *res)
		}
	}
	if len(elsewhere) > 0 && len(spec.Reserved) == 0 && r.observed.Generation == 0 {
		r.event(svc, corev1.EventTypeNormal, "OrdinaryAddress",
			"this region gets ordinary addresses, as "+strings.Join(elsewhere, " and "))
	}
	return warnings, nil
}

func (r *reconciliation) resolve(
	ctx context.Context, session *sessions.Session, since time.Time, others []string, name string,
) (res *providers.Reservation, err error) {
	own := r.rb.Spec.Region
	others = slices.DeleteFunc(slices.Clone(others), func(region string) bool { return region == own })
	regions := append([]string{own}, others...)
	err = session.Call(ctx, func(ctx context.Context) (err error) {
		res, err = session.Driver.Resolve(ctx, session.Query(since, regions...), name)
		return err
	})
	return res, err
}

// checkAddress claims a listed address, or returns why it blocks this region.
func (r *reconciliation) checkAddress(
	ctx context.Context, d *desired, request v1alpha1.AddressRequest, res *providers.Reservation,
) error {
	switch {
	case res == nil && request.Required:
		return providers.NeedsUser(providers.ReasonAddressUnavailable,
			"%q is not a reserved address in CloudAccount %s; reserve it, or correct the Service",
			request.Value, d.account.Name)
	case res == nil:
		return nil
	case res.Region == r.rb.Spec.Region:
		return r.claim(ctx, d.account, *res)
	case request.Anchored && !slices.Contains(d.spec.Regions, res.Region):
		return providers.NeedsUser(providers.ReasonAddressUnavailable,
			"%q is in %s, which is none of the Service's regions; run its Pods there, or list an address in %s",
			request.Value, res.Region, r.rb.Spec.Region)
	}
	// The address is in another region. Claim it anyway, so that the Service keeps it while
	// that region has no balancer. If the claim is denied, that region reports it.
	if e := providers.AsError(r.claim(ctx, d.account, *res)); e != nil && e.Kind != providers.KindNeedsUser {
		return e
	}
	return nil
}

func (r *reconciliation) claim(ctx context.Context, account *accounts.Account, res providers.Reservation) error {
	if err := account.PermitAddress(r.rb.Namespace, settings.Held(res)); err != nil {
		return err
	}
	return claims.Claim(ctx, r.View, account.Name, cluster.ServiceOf(r.rb), res)
}

// held resolves the reserved addresses that the balancer is known to have.
func (r *reconciliation) held(
	ctx context.Context, session *sessions.Session, since time.Time,
) ([]providers.Reservation, error) {
	var all []providers.Reservation
	for _, address := range r.observed.Reserved {
		res, err := r.resolve(ctx, session, since, nil, address.Address)
		if err != nil {
			return nil, err
		}
		if res != nil {
			all = append(all, *res)
		}
	}
	return all, nil
}
