package azure

import (
	"context"
	"net/http"
	"slices"
	"strings"
	"time"

	"github.com/spanlb/spanlb/providers"
	"github.com/spanlb/spanlb/providers/internal/engine"
)

const (
	// adoptedIPsTag lists the public addresses that a balancer had when it was adopted. They stay the user's.
	adoptedIPsTag = providers.TagPrefix + "adopted-ips"
	// upstreamTagPrefix begins the tags of Azure's own controller.
	upstreamTagPrefix = "k8s-azure-"
)

func (op *operation) ByName(ctx context.Context, name string) (found []*loadBalancer, _ error) {
	if err := op.addresses.Sync(ctx, op.Spec.Since); err != nil {
		return nil, err
	}
	listed, err := op.balancers.matching(ctx, op.Spec.Since, func(b *loadBalancer) bool {
		return b.ID.named(name) || slices.ContainsFunc(op.describe(b).Addresses, func(a providers.Address) bool {
			return a.IP.String() == name
		})
	})
	for _, b := range listed {
		if b, err = op.balancers.get(ctx, b.ID, time.Now()); err != nil {
			return nil, err
		} else if b != nil {
			found = append(found, b)
		}
	}
	return found, err
}

func (op *operation) Adopt(ctx context.Context, b *loadBalancer) error {
	if b.Properties.State.busy() {
		return op.working("update balancer " + b.Name)
	}
	if _, err := op.frontendsOf(ctx, b); err != nil {
		return err
	}
	if why := op.unadoptable(b); why != "" {
		return engine.AdoptionFailed("balancer %s cannot be adopted: %s. To keep its address, free the public IP "+
			"there and list it in %s", b.Name, why, optAddress[ipv4].Key)
	}
	tags := b.tagged(op.Spec.Owner.Tags())
	if !op.Spec.Internal {
		var addresses []string
		for _, a := range op.describe(b).Addresses {
			addresses = append(addresses, a.IP.String())
		}
		tags[adoptedIPsTag] = strings.Join(addresses, " ")
	}
	return op.writeBalancer(ctx, request{
		method: http.MethodPatch, id: b.ID, etag: b.ETag, body: header{Tags: tags}, what: "adopt balancer " + b.Name,
	})
}

// unadoptable says why a balancer cannot become this Service's alone, or is empty.
func (op *operation) unadoptable(b *loadBalancer) string {
	p := b.Properties
	var frontends, pools byFamily[int]
	upstream := slices.Contains([]string{"kubernetes", "kubernetes-internal"}, strings.ToLower(b.Name))
	for _, a := range op.describe(b).Addresses {
		frontends[familyOf(a.IP)]++
	}
	for _, f := range p.Frontends {
		if f.internal() != op.Spec.Internal {
			return "one of it and the Service is internal, and the other is public"
		}
		if ip, ok := op.addresses.Get(f.Properties.PublicIP.ID.key()); ok {
			upstream = upstream || ip.Value.Tags[upstreamTagPrefix+"service"] != ""
		}
	}
	byInterface := false
	for _, backends := range p.Pools {
		if ips := backends.addresses(); len(ips) > 0 {
			pools[familyOf(ips[0])]++
		} else {
			byInterface = byInterface || len(backends.Properties.Interfaces)+len(backends.Properties.Members) > 0
		}
	}
	unwanted := func(f family) bool { return frontends[f] > 0 && !slices.Contains(op.families, f) }
	switch {
	case upstream:
		return "Azure's own controller shares it between Services"
	case !b.SKU.isStandard():
		return "it is not a regional Standard balancer"
	case byInterface:
		return "a pool lists network interfaces, and not IP addresses"
	case len(p.NATRules)+len(p.NATPools)+len(p.OutboundRules) > 0:
		return "it has inbound NAT or outbound rules, which would be removed"
	case max(frontends[ipv4], frontends[ipv6], pools[ipv4], pools[ipv6]) > 1:
		return "it has several frontends or pools of one family, so it may serve others"
	case slices.ContainsFunc(families, unwanted):
		return "it has an address of a family that the Service lacks"
	}
	return ""
}
