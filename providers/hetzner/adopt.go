package hetzner

import (
	"cmp"
	"context"
	"net/netip"

	"github.com/spanlb/spanlb/providers"
	"github.com/spanlb/spanlb/providers/internal/adoption"
	"github.com/spanlb/spanlb/providers/internal/listing"
	"github.com/spanlb/spanlb/regions/v1alpha1"
)

// pickAdoptee sets p.lb to the foreign balancer that the spec names in this
// region, if any. Writing its labels then takes it over.
func (op *operation) pickAdoptee(ctx context.Context) error {
	refuse := func(format string, args ...any) error {
		return providers.NeedsUser(providers.ReasonAdoptionFailed, format, args...)
	}
	var here listing.Entry[*balancer]
	var missing error
	for _, name := range op.spec.Adopt {
		e, err := op.findAdoptee(ctx, name)
		switch {
		case err != nil:
			return err
		case e.Value == nil:
			missing = refuse("the project has no balancer %q to adopt; correct the name, or remove it to get a new balancer", name)
		case e.Value.location != op.spec.Owner.Region:
			if _, owned := providers.OwnerOf(e.Value.labels); !owned {
				missing = cmp.Or(missing, adoption.PassOver(op.spec, name, e.Value.location))
			}
		case here.Value != nil && here.Value.id != e.Value.id:
			return refuse("balancers %q and %q are both in %s; adopt only one of them", here.Value.name, e.Value.name, e.Value.location)
		default:
			here = e
		}
	}
	if here.Value == nil {
		return missing
	}
	if other, owned := providers.OwnerOf(here.Value.labels); owned {
		switch {
		case op.spec.Owner.Admit(here.Value.labels) == nil: // The listing was behind.
			return errChanged
		case sameService(other, op.spec.Owner): // An earlier generation has it, and this one replaces that.
			return nil
		}
		return op.spec.Owner.Admit(here.Value.labels)
	}
	if err := checkAdoptable(here.Value, op.spec); err != nil {
		return err
	}
	op.use(here)
	op.adopting = true
	return nil
}

// checkAdoptable refuses a balancer that adoption would open to the internet, or
// whose Pods it would cut off. Hetzner's controller takes both settings from its
// environment too, so the Service need not show them.
func checkAdoptable(lb *balancer, spec providers.Spec) error {
	if !lb.public && !spec.Internal {
		return providers.NeedsUser(providers.ReasonAdoptionFailed,
			`balancer %q is internal, and adopting it would make it public; set %s: "true", and change that afterwards if you mean to`, lb.name, optInternal.Key)
	}
	for _, port := range spec.Ports {
		if lb.services[int(port.Port)].proxy && port.ProxyProtocol == v1alpha1.NoProxyProtocol {
			return providers.NeedsUser(providers.ReasonAdoptionFailed,
				`balancer %q sends a PROXY header on port %d, and adopting it would stop that; set %s: "true", and change that afterwards if you mean to`, lb.name, port.Port, optProxyProtocol.Key)
		}
	}
	return nil
}

func sameService(a, b providers.Owner) bool {
	a.Generation = b.Generation
	return a.Key() == b.Key() && (a.Install == b.Install || a.Install == b.Inherits)
}

// findAdoptee reads the balancer by its id, since a listing's labels could be
// from before another Service took it.
func (op *operation) findAdoptee(ctx context.Context, name string) (e listing.Entry[*balancer], err error) {
	lb, ok := named(op.balancers.Cache, name)
	if ip, err := netip.ParseAddr(name); !ok && err == nil {
		found := op.balancers.Find(ip.Unmap().String())
		if len(found) > 1 {
			return e, providers.NeedsUser(providers.ReasonAdoptionFailed, "several balancers have the address %s; name the one to adopt by its id", ip)
		}
		lb, ok = first(op.balancers.Cache, ip.Unmap().String())
	}
	if ok {
		name = idText(lb.id)
	}
	return op.balancers.read(ctx, name)
}
