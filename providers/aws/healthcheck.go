package aws

import (
	"cmp"
	"strconv"
	"time"

	elbtypes "github.com/aws/aws-sdk-go-v2/service/elasticloadbalancingv2/types"
	corev1 "k8s.io/api/core/v1"

	"github.com/spanlb/spanlb/providers"
	"github.com/spanlb/spanlb/regions/v1alpha1"
)

const (
	trafficPort = "traffic-port"
	// kubeProxyPort is where kube-proxy reports its own health on every node.
	kubeProxyPort = "10256"
)

// healthCheck is a target group's check. path and codes are empty for TCP.
type healthCheck struct {
	protocol                                        elbtypes.ProtocolEnum
	port, path, codes                               string
	interval, timeout, healthyCount, unhealthyCount int32
}

func checkOf(g elbtypes.TargetGroup) healthCheck {
	c := healthCheck{
		protocol: g.HealthCheckProtocol, port: cmp.Or(value(g.HealthCheckPort), trafficPort),
		interval: value(g.HealthCheckIntervalSeconds), timeout: value(g.HealthCheckTimeoutSeconds),
		healthyCount: value(g.HealthyThresholdCount), unhealthyCount: value(g.UnhealthyThresholdCount),
	}
	if c.protocol != elbtypes.ProtocolEnumTcp {
		c.path, c.codes = value(g.HealthCheckPath), cmp.Or(value(value(g.Matcher).HttpCode), checkCodes.Default)
	}
	return c
}

func (c healthCheck) matcher() *elbtypes.Matcher {
	if c.codes == "" {
		return nil
	}
	return &elbtypes.Matcher{HttpCode: &c.codes}
}

// portFor returns the port on which a target with the given traffic port is checked.
func (c healthCheck) portFor(traffic int32) int32 {
	if n, err := strconv.ParseInt(c.port, 10, 32); err == nil {
		return int32(n)
	}
	return traffic
}

func (b *balancerPlan) local() bool {
	return !b.pods && b.spec.Policy == corev1.ServiceExternalTrafficPolicyLocal && b.spec.HealthCheckNodePort != 0
}

// isKubeProxy reports whether kube-proxy itself answers on a port.
func (b *balancerPlan) isKubeProxy(port string) bool {
	return !b.pods && (port == kubeProxyPort || b.local() && port == portText(b.spec.HealthCheckNodePort))
}

func (b *balancerPlan) planHealthCheck(p *portPlan) {
	options := b.spec.Options
	c := healthCheck{
		protocol: elbtypes.ProtocolEnumTcp, port: b.checkedPort(p), path: "/", codes: checkCodes.Get(options),
	}
	kubeProxy := b.isKubeProxy(c.port)
	switch path := b.spec.HealthCheck.Path; {
	case kubeProxy:
		c.protocol, c.path = elbtypes.ProtocolEnumHttp, "/healthz"
	case path != "" && p.targetProtocol == elbtypes.ProtocolEnumTls:
		c.protocol, c.path = elbtypes.ProtocolEnumHttps, path
	case path != "" && p.targetProtocol != elbtypes.ProtocolEnumUdp:
		c.protocol, c.path = elbtypes.ProtocolEnumHttp, path
	}
	c.protocol = cmp.Or(elbtypes.ProtocolEnum(checkProtocol.Get(options)), c.protocol)
	c.path = cmp.Or(checkPath.Get(options), c.path)
	if c.protocol == elbtypes.ProtocolEnumTcp {
		c.path, c.codes = "", ""
		b.warnNoEffect("on a TCP check: set "+checkProtocol.Key, checkPath.Key, checkCodes.Key)
	} else if kubeProxy && p.ProxyProtocol != v1alpha1.NoProxyProtocol {
		b.unsupported("port %d: AWS puts the PROXY header on health checks too, and kube-proxy's port %s cannot "+
			"read it: remove %s", p.Port.Port, c.port, checkPort.Key)
	}
	b.planCheckTimings(&c)
	p.check = c
}

// checkedPort chooses the port for the health check.
func (b *balancerPlan) checkedPort(planned *portPlan) string {
	if ref, ok := checkPort.Lookup(b.spec.Options); ok {
		return b.resolveCheckPort(ref)
	}
	udp := planned.protocol == elbtypes.ProtocolEnumUdp
	// Only the Pods can answer a check that has a PROXY header or the user's path. Policy Local still holds then,
	// because kube-proxy drops the check on a node without a Pod.
	podsAnswer := !udp && (planned.ProxyProtocol != v1alpha1.NoProxyProtocol || b.spec.HealthCheck.Path != "")
	switch {
	case b.local() && !podsAnswer:
		return portText(b.spec.HealthCheckNodePort)
	case !udp:
		return trafficPort
	}
	// AWS cannot check UDP, so check one of the Service's TCP ports.
	for _, p := range tcpPorts(b.spec.Ports) {
		if port, ok := b.backendPort(p); ok {
			return port
		}
	}
	if b.pods {
		b.warn("port %d: AWS cannot check UDP and the Pods have no numbered TCP port, so they are checked on the "+
			"traffic port over TCP and count as healthy; set %s", planned.Port.Port, checkPort.Key)
		return trafficPort
	}
	b.warn("AWS cannot check UDP and the Service has no TCP port, so nodes are checked on kube-proxy's port %s, "+
		"which k3s and Cilium keep closed by default; open it, or set %s", kubeProxyPort, checkPort.Key)
	return kubeProxyPort
}

func (b *balancerPlan) resolveCheckPort(ref string) string {
	if n, err := strconv.Atoi(ref); err == nil {
		return strconv.Itoa(n)
	}
	if ref == trafficPort {
		return ref
	}
	if p := first(tcpPorts(b.spec.Ports), func(p v1alpha1.Port) bool { return p.Name == ref }); p.Port != 0 {
		if port, ok := b.backendPort(p); ok {
			return port
		}
	}
	b.unknownPort("%s: the Service has no TCP port named %q whose nodePort or targetPort is a number",
		checkPort.Key, ref)
	return trafficPort
}

// backendPort is the number on which every target serves a port, if there is one.
func (b *balancerPlan) backendPort(p v1alpha1.Port) (string, bool) {
	if b.pods {
		return podPort(p), p.TargetPort.StrVal == ""
	}
	return portText(p.NodePort), p.NodePort != 0
}

func (b *balancerPlan) planCheckTimings(c *healthCheck) {
	timeout, threshold := int32(10), int32(3)
	if b.local() {
		timeout, threshold = 6, 2
	}
	portable := b.spec.HealthCheck
	c.interval = b.timing(checkInterval, "interval", int32(portable.Interval.Duration/time.Second), 10, 5, 300)
	c.timeout = b.timing(checkTimeout, "timeout", int32(portable.Timeout.Duration/time.Second),
		min(timeout, c.interval), 2, min(120, c.interval))
	c.healthyCount = b.timing(checkHealthyCount, "", 0, threshold, 2, 10)
	c.unhealthyCount = b.timing(checkUnhealthyCount, "threshold", portable.Threshold, threshold, 2, 10)
	if c.timeout > c.interval {
		b.refuse(providers.ReasonInvalidAnnotation, "%s is %d s, longer than the interval of %d s",
			checkTimeout.Key, c.timeout, c.interval)
	}
}

// timing returns the value of the AWS annotation, else the portable value clamped to AWS's bounds, else the fallback.
func (b *balancerPlan) timing(own providers.Option[int], what string, portable, fallback, least, most int32) int32 {
	if v, ok := own.Lookup(b.spec.Options); ok {
		return int32(v)
	}
	if portable == 0 {
		return fallback
	}
	v := min(max(portable, least), most)
	if v != portable {
		b.warn("AWS takes a health check %s from %d to %d, so it uses %d in place of %d",
			what, least, most, v, portable)
	}
	return v
}
