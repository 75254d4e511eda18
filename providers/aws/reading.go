package aws

import (
	"maps"
	"net/netip"
	"slices"
	"strconv"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/labels"

	"github.com/spanlb/spanlb/providers"
	"github.com/spanlb/spanlb/regions/v1alpha1"
)

func (provider) Read(options providers.Options, ports []v1alpha1.Port) (providers.Reading, error) {
	r := providers.Reading{
		Demands:    slices.Concat(accessDemands(options), proxyDemands(options, ports), tlsDemands(options, ports)),
		Warnings:   overriddenProxyPorts(options, ports),
		PodTargets: wantsPods(options),
		// A Classic Load Balancer's addresses change, so the status shows its name.
		HostnameOnly: wantsClassic(options),
		Uses: v1alpha1.AllowedResources{
			Addresses: slices.Concat(elasticIPs.Get(options),
				each(slices.Concat(privateIPs.Get(options), fixedIPv6s.Get(options)), netip.Addr.String)),
			Certificates: certificates.Get(options),
			Firewalls:    slices.Concat(userGroups.Get(options), extraGroups.Get(options), prefixLists.Get(options)),
			Subnets:      subnetNames.Get(options),
		},
	}
	for _, name := range r.Uses.Addresses {
		r.Addresses = append(r.Addresses, v1alpha1.AddressRequest{Value: name, Required: true})
	}
	if set := nodeLabels.Get(options); len(set) > 0 {
		r.NodeSelector = labels.SelectorFromValidatedSet(set)
	}
	if scheme.Get(options) == "internal" && legacyInternal.Get(options) == "false" {
		r.Warnings = append(r.Warnings, providers.Problemf(providers.ReasonUnsupportedSetting,
			"%s has no effect: %s makes the Service internal; remove the older key", legacyInternal.Key, scheme.Key))
	}
	return r, checkConflicts(options, ports)
}

func wantsPods(options providers.Options) bool {
	return targetType.Get(options) == "ip" || balancerType.Get(options) == "nlb-ip"
}

func badAnnotation(format string, args ...any) error {
	return providers.NeedsUser(providers.ReasonInvalidAnnotation, format, args...)
}

// checkConflicts fails for annotations that contradict each other, or name a port that the Service lacks.
func checkConflicts(options providers.Options, ports []v1alpha1.Port) error {
	if v, ok := targetType.Lookup(options); ok && v == "instance" && wantsPods(options) {
		return badAnnotation("%s: nlb-ip contradicts %s: instance; use external", balancerType.Key, targetType.Key)
	}
	if scheme.Get(options) == "internet-facing" && legacyInternal.Get(options) == "true" {
		return badAnnotation("%s contradicts %s: remove one", legacyInternal.Key, scheme.Key)
	}
	for _, o := range []providers.Option[[]string]{userGroups, prefixLists} {
		if len(o.Get(options)) > 0 && noBalancerGroup.Get(options) {
			return badAnnotation("%s needs a balancer with a security group: remove it or %s",
				o.Key, noBalancerGroup.Key)
		}
	}
	if len(userGroups.Get(options)) > 0 && len(prefixLists.Get(options)) > 0 {
		return badAnnotation("%s has no effect beside %s: add the lists to those groups",
			prefixLists.Key, userGroups.Key)
	}
	tcp := tcpPorts(ports)
	for _, o := range []providers.Option[[]string]{tlsPorts, proxyPorts} {
		for _, ref := range o.Get(options) {
			if ref != "*" && !slices.ContainsFunc(tcp, func(p v1alpha1.Port) bool { return refersTo(ref, p) }) {
				return badAnnotation("%s: the Service has no TCP port %q", o.Key, ref)
			}
		}
	}
	for _, ref := range sortedKeys(portAttributes.All(options)) {
		if !slices.ContainsFunc(ports, func(p v1alpha1.Port) bool { return ref == portText(p.Port) }) {
			return badAnnotation("%s.%.63s: the Service has no port of that number", groupAttributes.Key, ref)
		}
	}
	return nil
}

func accessDemands(options providers.Options) (demands []providers.Demand) {
	// If the two keys disagree, only the one that says internal counts. Read reports the other.
	switch s, older := scheme.Get(options), legacyInternal.Get(options); {
	case s == "internal", s != "" && older != "true":
		demands = append(demands, providers.Demand{Key: scheme.Key, Internal: new(s == "internal")})
	case older != "":
		demands = append(demands, providers.Demand{Key: legacyInternal.Key, Internal: new(older == "true")})
	}
	for _, o := range []providers.Option[[]string]{userGroups, prefixLists} {
		if len(o.Get(options)) > 0 {
			demands = append(demands, providers.Demand{Key: o.Key, Firewalled: true})
		}
	}
	return demands
}

func proxyDemands(options providers.Options, ports []v1alpha1.Port) (demands []providers.Demand) {
	version := v1alpha1.ProxyProtocolV2
	if wantsClassic(options) {
		version = v1alpha1.ProxyProtocolV1
	}
	for _, p := range tcpPorts(ports) {
		key, on := proxySetting(options, p)
		if key == "" {
			continue
		}
		i := slices.IndexFunc(demands, func(d providers.Demand) bool { return d.Key == key })
		if i < 0 {
			i = len(demands)
			demands = append(demands, providers.Demand{Key: key, ProxyProtocol: map[int32]v1alpha1.ProxyProtocol{}})
		}
		demands[i].ProxyProtocol[p.Port] = v1alpha1.NoProxyProtocol
		if on {
			demands[i].ProxyProtocol[p.Port] = version
		}
	}
	return demands
}

// overriddenProxyPorts warns of each port that gets a PROXY header though a narrower annotation leaves it out. As in
// AWS's own controller, the switch for all ports wins.
func overriddenProxyPorts(options providers.Options, ports []v1alpha1.Port) (warnings []providers.Problem) {
	if _, all := proxyAll.Lookup(options); !all {
		return nil
	}
	narrower := maps.Clone(options)
	delete(narrower, proxyAll.Key)
	for _, p := range tcpPorts(ports) {
		if key, on := proxySetting(narrower, p); key != "" && !on {
			warnings = append(warnings, providers.Problemf(providers.ReasonUnsupportedSetting,
				"port %d gets a PROXY header, as %s wins over %s; remove one of them", p.Port, proxyAll.Key, key))
		}
	}
	return warnings
}

// proxySetting returns the annotation that decides a port's PROXY protocol, if any does.
func proxySetting(options providers.Options, p v1alpha1.Port) (key string, on bool) {
	if _, ok := proxyAll.Lookup(options); ok {
		return proxyAll.Key, true
	}
	if refs, ok := proxyPorts.Lookup(options); ok {
		return proxyPorts.Key, p.Protocol == corev1.ProtocolTCP && listsPort(refs, p)
	}
	if v, ok := portAttributes.All(options)[portText(p.Port)][attrProxyProtocol]; ok {
		return groupAttributes.Key + "." + portText(p.Port), v == "true"
	}
	if v, ok := groupAttributes.Get(options)[attrProxyProtocol]; ok {
		return groupAttributes.Key, v == "true"
	}
	return "", false
}

func tlsDemands(options providers.Options, ports []v1alpha1.Port) []providers.Demand {
	secured := where(ports, func(p v1alpha1.Port) bool { return wantsTLS(options, p) })
	// With backend-protocol ssl the Pods receive TLS, as they do from another region's TCP listener. So other regions
	// need not terminate it.
	if len(secured) == 0 || backendProtocol.Get(options) == "ssl" {
		return nil
	}
	return []providers.Demand{{
		Key: certificates.Key, TerminateTLS: each(secured, func(p v1alpha1.Port) int32 { return p.Port }),
	}}
}

func wantsTLS(options providers.Options, p v1alpha1.Port) bool {
	return p.Protocol == corev1.ProtocolTCP && len(certificates.Get(options)) > 0 && listsPort(tlsPorts.Get(options), p)
}

func tcpPorts(ports []v1alpha1.Port) []v1alpha1.Port {
	return where(ports, func(p v1alpha1.Port) bool { return p.Protocol == corev1.ProtocolTCP })
}

func listsPort(refs []string, p v1alpha1.Port) bool {
	return slices.ContainsFunc(refs, func(ref string) bool { return ref == "*" || refersTo(ref, p) })
}

func refersTo(ref string, p v1alpha1.Port) bool { return ref == p.Name || ref == portText(p.Port) }

func portText(port int32) string { return strconv.Itoa(int(port)) }
