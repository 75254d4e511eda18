// Package azure drives Azure Standard Load Balancers. Each Service gets pools that list the nodes by IP address, and
// rules in the nodes' network security groups. Its balancer is its own, or that of its group.
package azure

import (
	"maps"
	"net/netip"
	"net/url"
	"slices"

	"github.com/spanlb/spanlb/providers"
	"github.com/spanlb/spanlb/providers/internal/exposure"
	"github.com/spanlb/spanlb/providers/internal/kinds"
)

// New returns the Azure provider.
func New() providers.Provider { return provider{} }

type provider struct{}

var (
	accountOptions providers.Table

	optSubscription = providers.Declare(&accountOptions, kinds.Matching("a subscription id", 36, guidPattern),
		providers.Declaration{Key: "subscription", Help: "The subscription that has the nodes. Required."})
	optResourceGroup = providers.Declare(&accountOptions, groupName(), providers.Declaration{
		Key: "resource-group", Help: "The resource group for new balancers and their public IPs. Required.",
	})
	optAuthority = providers.Declare(&accountOptions,
		kinds.Check(providers.Text(256), "an http or https URL", checkURL), providers.Declaration{
			Key: "authority", Help: "Replaces `https://login.microsoftonline.com`. Required with `spec.endpoint`.",
		})
	optRateFactor = providers.Declare(&accountOptions, providers.Int(1, 10000), providers.Declaration{
		Key: "request-rate-factor", Default: "1",
		Help: "Multiplies the request budget, for a subscription whose API rate limits were raised.",
	})
)

func (provider) Info() providers.Info {
	return providers.Info{
		Name:           "azure",
		Prefixes:       []string{prefix, portPrefix},
		Annotations:    annotations,
		Coordinates:    coordinates,
		AccountOptions: accountOptions,
		FixedExposure:  true,
		NoOverlap:      true,
		Shares:         true,
		OptIn:          true,
		// One write changes all ports. Most of an edit's requests are the reads that follow its progress.
		EditShare: providers.Share{PerMinute: 300, PerPort: 2},
	}
}

func (provider) Validate(account providers.Account) error {
	if account.Endpoint != "" {
		if err := checkURL(account.Endpoint); err != nil {
			return invalidAccount("the endpoint is %v", err)
		}
		if optAuthority.Get(account.Options) == "" {
			return invalidAccount("an account with an endpoint needs the option %s, its login URL", optAuthority.Key)
		}
	}
	for _, name := range slices.Sorted(maps.Keys(account.Regions)) {
		for _, o := range []providers.Option[string]{optSubscription, optAuthority} {
			if v, set := o.Lookup(account.Regions[name].Options); set && v != o.Get(account.Options) {
				return invalidAccount("region %s has its own %s; give it a CloudAccount of its own", name, o.Key)
			}
		}
	}
	return nil
}

func checkURL(text string) error {
	u, err := url.Parse(text)
	return kinds.Require(err == nil && (u.Scheme == "https" || u.Scheme == "http") && u.Host != "" && u.User == nil &&
		u.RawQuery == "", "not an http or https URL")
}

func (provider) TargetAddress(_ providers.Account, spec providers.Spec) (string, func(netip.Addr) bool) {
	if !slices.Contains(familiesOf(spec), ipv4) {
		return "IPv6", netip.Addr.Is6
	}
	return "private IPv4", func(ip netip.Addr) bool { return ip.Is4() && !exposure.Public(ip) }
}
