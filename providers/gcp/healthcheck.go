package gcp

import (
	"cmp"
	"context"
	"maps"
	"net/http"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/spanlb/spanlb/providers"
)

const (
	checkSuffix      = "check"
	maxCheckSeconds  = 300
	maxCheckAttempts = 10
)

type healthCheck struct {
	meta
	probe
}

type probe struct {
	Type      string    `json:"type"`
	Interval  int       `json:"checkIntervalSec"`
	Timeout   int       `json:"timeoutSec"`
	Healthy   int       `json:"healthyThreshold"`
	Unhealthy int       `json:"unhealthyThreshold"`
	HTTP      httpProbe `json:"httpHealthCheck,omitzero"`
}

type httpProbe struct {
	Port        int32  `json:"port"`
	Path        string `json:"requestPath"`
	Response    string `json:"response,omitempty"`
	ProxyHeader string `json:"proxyHeader,omitempty"`
}

// checksPath reports whether the Pods are checked, and not kube-proxy. Such checks go to the balancer's address and
// the Service's port, where kube-proxy drops all that is outside the source ranges.
func checksPath(spec providers.Spec) bool {
	return spec.HealthCheck.Path != "" && len(portsOf(spec, tcp)) > 0 && len(spec.SourceRanges) == 0
}

func seconds(d metav1.Duration) int { return int(d.Duration / time.Second) }

func probeOf(spec providers.Spec, options providers.Options) probe {
	asked := spec.HealthCheck
	p := probe{
		Type: "HTTP", Healthy: 1, Unhealthy: min(cmp.Or(int(asked.Threshold), 2), maxCheckAttempts),
		Interval: min(cmp.Or(seconds(asked.Interval), max(3, seconds(asked.Timeout))), maxCheckSeconds),
		HTTP:     httpProbe{Port: int32(nodeHealthPort.Get(options)), Path: "/healthz", ProxyHeader: "NONE"},
	}
	p.Timeout = min(cmp.Or(seconds(asked.Timeout), 2), p.Interval)
	if checksPath(spec) {
		p.HTTP.Port, p.HTTP.Path = portsOf(spec, tcp)[0], asked.Path
	} else if spec.HealthCheckNodePort != 0 {
		p.HTTP.Port = spec.HealthCheckNodePort
	}
	return p
}

// check returns the owner's health check, or nil.
func (op *operation) check() *healthCheck {
	return first(op.own.checks, func(c healthCheck) bool { return c.Name == op.newPart(checkSuffix).Name })
}

// checkTags name the network too, so that its firewall rules are found after the backend service has gone.
func (op *operation) checkTags() tags {
	t := tags(op.Spec.Owner.Tags())
	t[networkTag] = string(op.network)
	return t
}

func (op *operation) syncCheck(ctx context.Context) error {
	want := healthCheck{op.newPart(checkSuffix), probeOf(op.Spec, op.settings.Options)}
	want.Tags = op.checkTags()
	switch now := op.check(); {
	case now == nil:
		return createPart(ctx, op, op.checks, op.in(op.region, kindChecks), want)
	case !op.accessApplied():
		// The firewall rules may not admit checks of a new port.
	case now.probe != want.probe || !maps.Equal(now.Tags, want.Tags):
		return update(ctx, op, op.checks, http.MethodPut, *now, want)
	}
	return nil
}

// checkPorts returns the port that the spec wants checked, and the one that is checked now.
func (op *operation) checkPorts() []int32 {
	ports := []int32{probeOf(op.Spec, op.settings.Options).HTTP.Port}
	for _, l := range op.lb.Checks {
		if now := op.checks.known(l); now != nil && now.HTTP.Port != 0 {
			ports = append(ports, now.HTTP.Port)
		}
	}
	return ports
}
