package gcp

import (
	"bytes"
	"cmp"
	"net/http"
	"strings"
	"time"

	"github.com/spanlb/spanlb/e2e/internal/sim"
	"github.com/spanlb/spanlb/e2e/internal/sim/lists"
)

// HealthCheck is a regional or global health check.
type HealthCheck struct {
	Meta
	Type               string    `json:"type"`
	HTTP               *Probe    `json:"httpHealthCheck,omitempty"`
	HTTPS              *Probe    `json:"httpsHealthCheck,omitempty"`
	TCP                *Probe    `json:"tcpHealthCheck,omitempty"`
	CheckIntervalSec   int       `json:"checkIntervalSec"`
	TimeoutSec         int       `json:"timeoutSec"`
	HealthyThreshold   int       `json:"healthyThreshold"`
	UnhealthyThreshold int       `json:"unhealthyThreshold"`
	LogConfig          LogConfig `json:"logConfig,omitzero"`
}

// Probe is what a health check sends and expects. A TCP one has no host, path or response.
type Probe struct {
	Port              int    `json:"port"`
	PortSpecification string `json:"portSpecification,omitempty"`
	Host              string `json:"host,omitempty"`
	RequestPath       string `json:"requestPath,omitempty"`
	Response          string `json:"response,omitempty"`
	ProxyHeader       string `json:"proxyHeader"`
}

// LogConfig switches logging on.
type LogConfig struct {
	Enable bool `json:"enable"`
}

func (h *HealthCheck) probe() *Probe {
	return map[string]*Probe{"HTTP": h.HTTP, "HTTPS": h.HTTPS, "TCP": h.TCP}[h.Type]
}

func (h *HealthCheck) prepare(*Cloud) error {
	p, field := h.probe(), strings.ToLower(h.Type)+"HealthCheck."
	if p == nil || len(lists.Without([]*Probe{h.HTTP, h.HTTPS, h.TCP}, nil)) != 1 {
		return invalid("resource.type", h.Type, "Must be HTTP, HTTPS or TCP, with the settings of that type alone.")
	}
	port, fitsType := 80, p.Host+p.RequestPath+p.Response == ""
	if h.Type == "HTTPS" {
		port = 443
	}
	if h.Type != "TCP" {
		p.RequestPath = cmp.Or(p.RequestPath, "/")
		fitsType = strings.HasPrefix(p.RequestPath, "/")
	}
	return cmp.Or(
		require(fitsType, field+"requestPath", p.RequestPath, "Must begin with a slash. TCP checks have none."),
		between(field+"port", &p.Port, port, 1, 65535),
		// Passthrough balancers have no serving port or named port to check.
		oneOf(field+"portSpecification", &p.PortSpecification, "", "USE_FIXED_PORT"),
		oneOf(field+"proxyHeader", &p.ProxyHeader, "NONE", "PROXY_V1"),
		between("checkIntervalSec", &h.CheckIntervalSec, 5, 1, 300),
		between("timeoutSec", &h.TimeoutSec, 5, 1, h.CheckIntervalSec),
		between("healthyThreshold", &h.HealthyThreshold, 2, 1, 10),
		between("unhealthyThreshold", &h.UnhealthyThreshold, 2, 1, 10),
	)
}

func (h *HealthCheck) mayReplace(*Cloud, Resource) error { return nil }

// planeCheck returns nil for a check that is missing, or that an Edit has broken.
func (h *HealthCheck) planeCheck() *sim.Check {
	if h == nil || h.probe() == nil {
		return nil
	}
	p := *h.probe()
	check := &sim.Check{
		Protocol: sim.Protocol(strings.ToLower(h.Type)), Port: p.Port, Host: p.Host, Path: p.RequestPath,
		Interval: time.Duration(h.CheckIntervalSec) * time.Second, Timeout: time.Duration(h.TimeoutSec) * time.Second,
		Rise: h.HealthyThreshold, Fall: h.UnhealthyThreshold,
		Accept: func(status int, body []byte) bool {
			return status == http.StatusOK && bytes.Contains(body[:min(len(body), 1024)], []byte(p.Response))
		},
	}
	if p.ProxyHeader == "PROXY_V1" {
		check.Proxy = 1
	}
	return check
}
