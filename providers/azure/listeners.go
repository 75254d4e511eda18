package azure

import (
	"cmp"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/spanlb/spanlb/providers"
	"github.com/spanlb/spanlb/regions/v1alpha1"
)

const (
	protocolTCP, protocolUDP        = "Tcp", "Udp"
	probeTCP, probeHTTP, probeHTTPS = "Tcp", "Http", "Https"

	// A probe's interval times its count must not exceed maxProbeSeconds.
	minInterval, maxProbeSeconds = 5, 119
	kubeProxyPort                = 10256
)

// listener is one port of the Service, which gets a load-balancing rule for each family.
type listener struct {
	backendPort
	port int32
	// probe is the zero value if the port has none.
	probe probeSettings
}

// backendPort is where a rule sends its traffic on a node.
type backendPort struct {
	protocol string
	nodePort int32
}

func (l listener) name() string { return fmt.Sprintf("%s-%d", strings.ToLower(l.protocol), l.port) }

// listenersOf returns the ports to serve. It notes in a what cannot be done as asked.
func listenersOf(spec providers.Spec, a *assessment) (all []listener) {
	perPort, _ := portOptions(spec.Options) // Read has reported the error.
	for _, p := range spec.Ports {
		own := perPort[p.Port]
		if portNoRule.Get(own) {
			// All addresses of the stable name serve the same ports, unless the Service says that this one is optional.
			a.unsupported("%s%d_%s keeps Azure from serving that port", portPrefix, p.Port, portNoRule.Key)
			continue
		}
		a.checkPort(p)
		l := listener{backendPort: backendPort{protocolTCP, p.NodePort}, port: p.Port}
		if p.Protocol == corev1.ProtocolUDP {
			l.protocol = protocolUDP
		}
		if !portNoProbe.Get(own) {
			l.probe = probeTarget(spec, p, perPort, a)
			l.probe.Interval, l.probe.Threshold = probeTimings(spec, p, own, a)
		}
		all = append(all, l)
	}
	return all
}

// probeTarget returns a probe's protocol, port and path.
func probeTarget(
	spec providers.Spec, p v1alpha1.Port, perPort map[int32]providers.Options, a *assessment,
) probeSettings {
	own := perPort[p.Port]
	protocol := cmp.Or(portProbe.protocol.Get(own), serviceProbe.protocol.Get(spec.Options))
	path := cmp.Or(portProbe.path.Get(own), serviceProbe.path.Get(spec.Options))
	named := portProbePort.Get(own)
	switch {
	case spec.Policy == corev1.ServiceExternalTrafficPolicyLocal && spec.HealthCheckNodePort != 0:
		if protocol+path+named+spec.HealthCheck.Path != "" {
			a.warn("under policy Local Azure probes healthCheckNodePort, so a probe's protocol, port and path " +
				"have no effect")
		}
		return probeSettings{Protocol: probeHTTP, Port: spec.HealthCheckNodePort, Path: "/healthz"}
	case spec.HealthCheckNodePort != 0:
		// The balancer is on the bridge. A probe that moved to another port would keep traffic from every node until
		// it had passed, so it stays, and only stops minding the 503.
		return probeSettings{Protocol: probeTCP, Port: spec.HealthCheckNodePort}
	case named != "":
		p = probedPort(spec, named, a)
	case p.Protocol == corev1.ProtocolUDP:
		// Azure has no UDP probe. A TCP port of the same Service says more of its Pods than kube-proxy does.
		if i := slices.IndexFunc(spec.Ports, isTCP); i >= 0 {
			return probeTarget(spec, spec.Ports[i], perPort, a)
		}
		a.warn("Azure has no UDP probe, so it probes kube-proxy's port %d, which k3s and Cilium keep closed; "+
			"use policy Local, or set %s%d_%s", kubeProxyPort, portPrefix, p.Port, portProbePort.Key)
		return probeSettings{Protocol: probeHTTP, Port: kubeProxyPort, Path: "/healthz"}
	}
	switch {
	case protocol != "":
	// Azure's own controller goes by appProtocol, which a driver is not given.
	case path != "" && (p.Port == 443 || strings.HasPrefix(p.Name, "https")):
		protocol = probeHTTPS
	case path != "" && (p.Port == 80 || strings.HasPrefix(p.Name, "http")), portProbe.path.Get(own) != "",
		spec.HealthCheck.Path != "":
		protocol = probeHTTP
	}
	if protocol == "" && path != "" {
		a.warn("port %d is probed by TCP; for the request path to apply, set %s", p.Port, serviceProbe.protocol.Key)
	}
	if protocol == "" || protocol == probeTCP {
		return probeSettings{Protocol: probeTCP, Port: p.NodePort}
	}
	return probeSettings{Protocol: protocol, Port: p.NodePort, Path: cmp.Or(path, spec.HealthCheck.Path, "/")}
}

func isTCP(p v1alpha1.Port) bool { return p.Protocol == corev1.ProtocolTCP }

// probedPort finds a TCP port of the Service by its name or number. Any other number is a port of the node.
func probedPort(spec providers.Spec, name string, a *assessment) v1alpha1.Port {
	number, _ := strconv.ParseUint(name, 10, 16)
	for _, p := range spec.Ports {
		if isTCP(p) && p.NodePort != 0 && (p.Name == name || p.Port == int32(number)) {
			return p
		}
	}
	if number == 0 {
		a.refuse(providers.ReasonInvalidAnnotation, "%s*_%s: bad value %q; want a port number, or the name of a TCP "+
			"port of the Service", portPrefix, portProbePort.Key, name)
	}
	return v1alpha1.Port{NodePort: int32(number)}
}

func probeTimings(spec providers.Spec, p v1alpha1.Port, own providers.Options, a *assessment) (interval, count int) {
	interval = cmp.Or(portProbe.interval.Get(own), serviceProbe.interval.Get(spec.Options))
	count = cmp.Or(portProbe.count.Get(own), serviceProbe.count.Get(spec.Options))
	if interval*count > maxProbeSeconds {
		a.refuse(providers.ReasonInvalidAnnotation, "the probe of port %d has the interval %d and num-of-probe %d; "+
			"Azure needs their product to be under 120", p.Port, interval, count)
		return interval, count
	}
	askedInterval := cmp.Or(interval, int(spec.HealthCheck.Interval.Duration/time.Second), minInterval)
	askedCount := cmp.Or(count, int(spec.HealthCheck.Threshold), 2)
	interval = min(max(askedInterval, minInterval), maxProbeSeconds)
	count = min(askedCount, maxProbeSeconds/interval)
	if interval != askedInterval || count != askedCount {
		a.warn("the health check is outside Azure's limits, and runs every %ds with a threshold of %d", interval, count)
	}
	return interval, count
}
