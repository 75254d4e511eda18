// Package metrics holds dnsname's Prometheus metrics. No label takes a value
// that a user or a client chooses.
package metrics

import (
	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"
)

// All collects every metric here. It is separate from the manager's registry so that package server, and with it the
// fuzz tests' build, imports no Kubernetes client.
var All = prometheus.NewRegistry()

// The metrics; each one's help text says what it counts.
var (
	Responses      = counter("responses_total", "Responses sent.", "transport", "rcode")
	RateLimited    = counter("rate_limited_total", "UDP responses held back by the rate limit.", "action")
	Transfers      = counter("transfers_total", "Zone transfers asked for.", "result")
	Notifies       = counter("notifies_total", "NOTIFY messages sent to secondaries.", "result")
	Probes         = counter("probes_total", "Probes of published addresses.", "result")
	EndpointWrites = counter("endpoint_writes_total", "Writes of DNSEndpoint objects.", "result")
	Connections    = gauge("tcp_connections", "Open TCP connections.")
	Names          = gauge("names", "Stable names that have an address.")
	AddressesDown  = gauge("addresses_down", "Published addresses that fail their probes.")
	LastContact    = gauge("last_contact_timestamp_seconds",
		"When the API server last answered; 0 before the first sync.")

	Steered        = counter("steered_total", "Answers for names that steer clients to their nearest region.", "client")
	Signatures     = counter("signatures_total", "DNSSEC signatures made.").WithLabelValues()
	DenialsLimited = counter("denials_limited_total",
		"Queries for missing names that got no signed denial, because of the cap on signatures.").WithLabelValues()
	LoadFailing = promauto.With(All).NewGaugeVec(prometheus.GaugeOpts{
		Name: "spanlb_dns_load_failing", Help: "1 if the last attempt to load the geo database or the keys failed.",
	}, []string{"source"})
)

// Result is the label value for the outcome of an attempt.
func Result(err error) string {
	if err != nil {
		return "failure"
	}
	return "success"
}

func counter(name, help string, labels ...string) *prometheus.CounterVec {
	return promauto.With(All).NewCounterVec(prometheus.CounterOpts{Name: "spanlb_dns_" + name, Help: help}, labels)
}

func gauge(name, help string) prometheus.Gauge {
	return promauto.With(All).NewGauge(prometheus.GaugeOpts{Name: "spanlb_dns_" + name, Help: help})
}
