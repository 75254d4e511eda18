package aws

import (
	"strconv"

	"github.com/spanlb/spanlb/providers"
	"github.com/spanlb/spanlb/providers/internal/kinds"
)

// classic has the annotations that only a Classic Load Balancer reads, or that it reads in its own way. An NLB's
// options are stored without them.
var classic = providers.Variant{Value: "classic"}

func classicAnnotation[T any](suffix string, kind providers.Kind[T], d declaration) providers.Option[T] {
	d.Key = prefix + suffix
	return providers.Declare(&classic.Annotations, kind, d)
}

var (
	// The legacy cloud provider reads this key so, and a Service that was internal there must not turn public.
	_ = classicAnnotation("internal", providers.Kind[string]{
		Name: "any text", Format: internalSwitch.Format, Parse: func(s string) (string, error) {
			if s == "" {
				return "", nil
			}
			return strconv.FormatBool(s != "false"), nil
		},
	}, declaration{ServiceWide: true, Help: "Any value but false or an empty one makes every region internal."})
	classicBackend = classicAnnotation("backend-protocol", providers.Enum("tcp", "ssl", "http", "https"), declaration{
		ServiceWide: true, Default: "tcp",
		Help: "What the listeners speak to the Pods. A port without a certificate is HTTP for http, and else TCP.",
	})
	classicCheckProtocol = classicAnnotation("healthcheck-protocol", providers.Enum("TCP", "SSL", "HTTP", "HTTPS"),
		declaration{Help: "Unset, it is HTTP on kube-proxy's health port, SSL where the Pods get TLS, and else TCP."})
	idleTimeout = classicAnnotation("connection-idle-timeout", providers.Int(1, 4000), declaration{
		Default: "60", Help: "Seconds after which a connection without traffic is closed.",
	})
	draining = classicAnnotation("connection-draining-enabled", providers.Bool(), declaration{
		Default: "true", Help: "Lets the connections of a removed or unhealthy node finish.",
	})
	drainTimeout = classicAnnotation("connection-draining-timeout", providers.Int(1, 3600), declaration{
		Default: "300", Help: "Seconds that those connections get.",
	})
	accessLogInterval = classicAnnotation("access-log-emit-interval",
		kinds.Check(providers.Int(5, 60), "5 or 60", func(n int) error {
			return kinds.Require(n == 5 || n == 60, "not a known choice")
		}), declaration{Default: "60", Help: "Minutes between access logs."})
	extraGroups = classicAnnotation("extra-security-groups", listOf(idOrName, 64), declaration{
		Help: "Your own security groups, which admit clients beside the balancer's. Each applies in its own region.",
	})
)

// networkOnly has the keys that a Classic Load Balancer refuses.
var networkOnly = []string{
	customName.Key, balancerAttributes.Key, elasticIPs.Key, privateIPs.Key, fixedIPv6s.Key, sourceNAT.Key,
	sourceNATPrefixes.Key, alpnPolicy.Key, sharedListener.Key, listenerAttributes.Key, proxyPorts.Key,
	groupAttributes.Key, portAttributes.Key, checkCodes.Key, noBalancerGroup.Key, privateLinkRules.Key,
}
