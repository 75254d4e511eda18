package static

import (
	"cmp"
	"errors"
	"net/netip"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/validation"

	"github.com/spanlb/spanlb/providers"
	"github.com/spanlb/spanlb/providers/internal/exposure"
	"github.com/spanlb/spanlb/regions/v1alpha1"
)

const noHeader = "none"

var (
	accountOptions providers.Table

	optPublic = declare(providers.List(publicIP), providers.Declaration{
		Key: "public-addresses", Help: "The balancer's addresses for public Services.",
	})
	optInternal = declare(providers.List(providers.IP()), providers.Declaration{
		Key: "internal-addresses", Help: "The balancer's addresses for internal Services.",
	})
	optProxyProtocol = declare(providers.Enum(noHeader, "v1", "v2"), providers.Declaration{
		Key: "proxy-protocol", Default: noHeader, Help: "The PROXY header that the balancer sends on TCP ports.",
	})
	optHealthCheck = declare(providers.Bool(), providers.Declaration{
		Key: "health-check", Default: "true",
		Help: "Whether the controller connects to the addresses to see that they serve.",
	})
)

var publicIP = providers.Kind[netip.Addr]{
	Name: "a public IP address", Format: netip.Addr.String, Parse: func(s string) (netip.Addr, error) {
		ip, err := providers.IP().Parse(s)
		if err == nil && !exposure.Public(ip) {
			return ip, errors.New("not public, so it belongs in internal-addresses")
		}
		return ip, err
	},
}

// option is an account option for a whole site, which can be overridden for one Service.
type option[T any] struct {
	site, service providers.Option[T]
}

func declare[T any](kind providers.Kind[T], d providers.Declaration) option[T] {
	one := providers.Declaration{Key: d.Key + ".<namespace>/<service>", Help: "Replaces " + d.Key + " for one Service."}
	return option[T]{providers.Declare(&accountOptions, kind, d), providers.Declare(&accountOptions, kind, one)}
}

func (o option[T]) keyFor(owner providers.Owner) string {
	return o.site.Key + "." + owner.Namespace + "/" + owner.Service
}

func (o option[T]) get(account providers.Account, owner providers.Owner) T {
	options := account.Regions[owner.Region].Options
	if v, ok := o.service.All(options)[owner.Namespace+"/"+owner.Service]; ok {
		return v
	}
	return o.site.Get(options)
}

func wellScoped(key string) bool {
	_, scope, scoped := strings.Cut(key, ".")
	namespace, service, _ := strings.Cut(scope, "/")
	return !scoped || len(validation.IsDNS1123Label(namespace))+len(validation.IsDNS1123Label(service)) == 0
}

// addressesFor returns a Service's addresses at a site, sorted.
func addressesFor(account providers.Account, spec providers.Spec) ([]netip.Addr, error) {
	o := optPublic
	if spec.Internal {
		o = optInternal
	}
	addresses := slices.Compact(slices.SortedFunc(slices.Values(o.get(account, spec.Owner)), netip.Addr.Compare))
	refuse := func(what string) error {
		return providers.NeedsUser(providers.ReasonAddressUnavailable,
			"the site has no %s for this Service; set regions.%s.options[%q] in CloudAccount %s, or leave the site "+
				"out with spanlb.dev/exclude-regions",
			what, spec.Owner.Region, o.keyFor(spec.Owner), account.Name)
	}
	if len(addresses) == 0 {
		return nil, refuse("address")
	}
	for _, family := range spec.Families {
		inFamily := func(ip netip.Addr) bool { return ip.Is6() == (family == corev1.IPv6Protocol) }
		if !slices.ContainsFunc(addresses, inFamily) {
			return nil, refuse(string(family) + " address")
		}
	}
	return addresses, nil
}

func isTCP(p v1alpha1.Port) bool { return p.Protocol == corev1.ProtocolTCP }

func headerOf(p v1alpha1.Port) string { return cmp.Or(string(p.ProxyProtocol), noHeader) }
