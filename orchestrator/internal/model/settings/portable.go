package settings

import (
	"errors"
	"fmt"
	"regexp"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/spanlb/spanlb/providers"
	"github.com/spanlb/spanlb/regions"
	"github.com/spanlb/spanlb/regions/v1alpha1"
)

const prefix = "spanlb.dev/"

// Portable declares the annotations that work in every cloud.
var Portable providers.Table

var (
	internal = declare(providers.Bool(), "internal", "",
		"Makes every region's balancer internal, or public. Without it, `--default-exposure` decides.")
	sourceRanges = providers.Declare(&Portable, providers.List(providers.CIDR()), providers.Declaration{
		Key: corev1.AnnotationLoadBalancerSourceRangesKey, ServiceWide: true,
		Help: "The older form of `spec.loadBalancerSourceRanges`, which wins over it.",
	})
	proxyProtocol = declare(providers.List(portName()), "proxy-protocol", "",
		"The TCP ports whose Pods receive a PROXY header, by number or name, and no others. `*` is all.")
	proxyVersion = declare(providers.Enum(v1alpha1.ProxyProtocolV1, v1alpha1.ProxyProtocolV2),
		"proxy-protocol-version", "v2", "The version of that header.")
	optionalPorts = declare(providers.List(portName()), strings.TrimPrefix(OptionalPortsKey, prefix), "",
		"The ports that a region leaves out if it cannot serve them, by number or name. `*` is all.")

	checkPath = declare(urlPath(), "health-check-path", "",
		"Checks targets with an HTTP GET of this path on the traffic port.")
	checkInterval = declare(providers.Seconds(time.Second, time.Hour), "health-check-interval", "",
		"The time between checks. Each cloud has bounds of its own.")
	checkTimeout = declare(providers.Seconds(time.Second, 2*time.Minute), "health-check-timeout", "",
		"How long one check may take.")
	checkThreshold = declare(providers.Int(1, 30), "health-check-threshold", "",
		"How many failed checks in a row make a target unhealthy.")

	onlyRegions = declare(providers.List(scope()), "regions", "",
		"Only these get a balancer, as in `hetzner/nbg1, linode`.")
	notRegions = declare(providers.List(scope()), "exclude-regions", "",
		"These get no balancer. It wins over `spanlb.dev/regions`.")

	addresses = declare(providers.List(scoped(providers.Text(255))), "addresses", "",
		"Reserved addresses by address, name or id, as in `hetzner=web-ipv4, linode=203.0.113.7`. "+
			"Each applies in the region that it lies in.")
	releaseAddresses = declare(providers.Bool(), "release-addresses", "false",
		"Gives the reserved addresses back when the Service is deleted, where the provider's driver can. "+
			"It needs a grant.")
	adopt = declare(providers.List(scoped(providers.Text(255))), "adopt", "",
		"Takes over existing balancers by id, name or address, as in `hetzner=4711`. It needs a grant.")
	preserve = declare(providers.Bool(), "preserve", "false",
		"Keeps the balancers and their addresses, without targets, when the Service is deleted. "+
			"A Service of the same name takes them back.")
	allowReplace = declare(providers.Bool(), "allow-replace", "false",
		"Lets an edit of a create-only setting build a new balancer and retire the old one.")
	bridge = declare(providers.Bool(), "bridge", "",
		"Under policy Local, lets a region whose Pods have left pass traffic to the others. "+
			"Without it, `--bridge` decides.")
	hostnameOnly = declare(providers.Bool(), "hostname-only", "false",
		"Shows the stable name in the Service's status in place of the addresses.")
	_ = declare(providers.Text(253), strings.TrimPrefix(v1alpha1.HostnameAnnotation, prefix), "",
		"The stable name. spanlb writes it.")

	dnsTTL = declare(providers.Seconds(0, 24*time.Hour), "dns-ttl", "",
		"The TTL of the stable name's records. Without it, `--dns-ttl` decides.")
	dnsWeights = declare(providers.List(scoped(providers.Int(0, 1000))), "dns-weights", "",
		"Each region's share of the answers, as in `hetzner/nbg1=3, linode=1`. Others weigh 1.")
	dnsPriorities = declare(providers.List(scoped(providers.Int(0, 1000))), "dns-priorities", "",
		"Only the healthy regions with the lowest number are answered, as in `aws=1`. Others have 0.")
	dnsRouting = declare(providers.Enum("all", "nearest"), "dns-routing", "all",
		"With `nearest`, each client gets its nearest healthy region, and any that is at most 500 km farther.")
	dnsAAAA = declare(providers.Enum("auto", "always"), "dns-aaaa", "auto",
		"With weights or `nearest`, AAAA records are withheld while some answered region has no IPv6, since the "+
			"others would get all clients that prefer it. `always` keeps them, for clients that have only IPv6.")
	dnsProbe = declare(providers.Enum("tcp", "http", "https", "none"), "dns-probe", "",
		"How DNS servers check the addresses. The default is `tcp`, or `none` for a Service that is internal or has "+
			"an access list.")
	dnsProbePort = declare(providers.Int(1, 65535), "dns-probe-port", "",
		"The Service port to probe. The default is the first TCP port.")
	dnsProbePath = declare(urlPath(), "dns-probe-path", "/", "The path of an HTTP probe.")
	dnsProbeHost = declare(matching("a host name", `^[A-Za-z0-9.-]{1,253}$`), "dns-probe-host", "",
		"The Host of an HTTP probe. The default is the stable name.")
)

func declare[T any](kind providers.Kind[T], name, byDefault, help string) providers.Option[T] {
	return providers.Declare(&Portable, kind,
		providers.Declaration{Key: prefix + name, Default: byDefault, ServiceWide: true, Help: help})
}

func matching(name, pattern string) providers.Kind[string] {
	re := regexp.MustCompile(pattern)
	return providers.Kind[string]{
		Name:   name,
		Format: func(s string) string { return s },
		Parse: func(s string) (string, error) {
			if !re.MatchString(s) {
				return "", errors.New("not of that form")
			}
			return s, nil
		},
	}
}

func portName() providers.Kind[string] {
	return matching("a port's number or name, or *", `^(\*|[a-z0-9-]{1,63})$`)
}

func urlPath() providers.Kind[string] {
	return matching("a path that begins with /", `^/[!-~]{0,254}$`)
}

// Scope is "provider/region", or one word that is a provider or a region. The
// empty Scope is everywhere.
type Scope string

// Covers reports whether the region lies in the scope.
func (s Scope) Covers(r regions.Region) bool {
	return s == "" || string(s) == r.Provider || string(s) == r.Name || string(s) == r.String()
}

// precision orders the scopes that cover a region, the narrowest highest.
func (s Scope) precision(r regions.Region) int {
	switch string(s) {
	case "":
		return 0
	case r.Provider:
		return 1
	case r.Name:
		return 2
	}
	return 3
}

func scope() providers.Kind[Scope] {
	words := matching("", `^[a-z0-9._-]{1,63}(/[a-z0-9._-]{1,63})?$`)
	return providers.Kind[Scope]{
		Name:   "a provider, a region or provider/region",
		Format: func(s Scope) string { return string(s) },
		Parse: func(s string) (Scope, error) {
			s, err := words.Parse(strings.ToLower(s))
			return Scope(s), err
		},
	}
}

// Scoped is a value for some regions.
type Scoped[T any] struct {
	Scope Scope
	Value T
}

func scoped[T any](value providers.Kind[T]) providers.Kind[Scoped[T]] {
	where := scope()
	return providers.Kind[Scoped[T]]{
		Name: fmt.Sprintf("%s, after an optional provider=, region= or provider/region=", value.Name),
		Format: func(s Scoped[T]) string {
			if s.Scope == "" {
				return value.Format(s.Value)
			}
			return string(s.Scope) + "=" + value.Format(s.Value)
		},
		Parse: func(text string) (s Scoped[T], err error) {
			if before, after, ok := strings.Cut(text, "="); ok {
				if s.Scope, err = where.Parse(strings.TrimSpace(before)); err != nil {
					return s, err
				}
				text = strings.TrimSpace(after)
			}
			s.Value, err = value.Parse(text)
			return s, err
		},
	}
}

// pick returns the value of the narrowest scope that covers the region.
func pick[T any](values []Scoped[T], r regions.Region, otherwise T) T {
	best := -1
	for _, v := range values {
		if p := v.Scope.precision(r); v.Scope.Covers(r) && p > best {
			best, otherwise = p, v.Value
		}
	}
	return otherwise
}
