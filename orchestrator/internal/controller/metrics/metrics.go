// Package metrics declares the controller's Prometheus metrics. Their number is bounded by the
// accounts and regions, and by the Services that are down: no other label takes a Service's name.
package metrics

import (
	"net/http"
	"strconv"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"
	"sigs.k8s.io/controller-runtime/pkg/metrics"
)

var (
	factory = promauto.With(metrics.Registry)

	// TimeToReady is labelled by provider.
	TimeToReady = factory.NewHistogramVec(prometheus.HistogramOpts{
		Name: "spanlb_time_to_ready_seconds", Help: "Time from wanting a balancer to publishing it.",
		Buckets: prometheus.ExponentialBuckets(1, 2, 11),
	}, []string{"provider"})
	cloudRequests = factory.NewCounterVec(prometheus.CounterOpts{
		Name: "spanlb_cloud_requests_total", Help: `Requests to a cloud's API, by HTTP status or "error".`,
	}, []string{"account", "code"})
	// CloudErrors is labelled by account and kind.
	CloudErrors = factory.NewCounterVec(prometheus.CounterOpts{
		Name: "spanlb_cloud_errors_total",
		Help: "Failed driver calls, by what comes next: retry, throttled or needs_user.",
	}, []string{"account", "kind"})
	// Budget is labelled by account.
	Budget = factory.NewGaugeVec(prometheus.GaugeOpts{
		Name: "spanlb_cloud_budget_remaining", Help: "Requests that the cloud will still take.",
	}, []string{"account"})
	// AccountReady is labelled by account.
	AccountReady = factory.NewGaugeVec(prometheus.GaugeOpts{
		Name: "spanlb_account_ready", Help: "1 while the account's credentials work.",
	}, []string{"account"})
	// Orphans is labelled by account.
	Orphans = factory.NewGaugeVec(prometheus.GaugeOpts{
		Name: "spanlb_orphans", Help: "Balancers of this cluster that no Service has, preserved ones aside.",
	}, []string{"account"})
	// DriftRepairs is labelled by provider.
	DriftRepairs = factory.NewCounterVec(prometheus.CounterOpts{
		Name: "spanlb_drift_repairs_total", Help: "Times that a balancer was found changed in the cloud and put right.",
	}, []string{"provider"})
	// GatesOpened is labelled by the reason in the Pod's condition.
	GatesOpened = factory.NewCounterVec(prometheus.CounterOpts{
		Name: "spanlb_gates_opened_total", Help: "Readiness gates that were opened.",
	}, []string{"reason"})
	// RegionsUnheld stays 0 if the hold is off.
	RegionsUnheld = factory.NewGauge(prometheus.GaugeOpts{
		Name: "spanlb_regions_unheld", Help: "Regions that should have a running holder Pod, and have none.",
	})
)

// ForgetAccount drops a deleted account's gauges.
func ForgetAccount(account string) {
	for _, gauge := range []*prometheus.GaugeVec{Budget, AccountReady, Orphans} {
		gauge.DeleteLabelValues(account)
	}
}

// Counted counts an account's requests.
func Counted(account string, next http.RoundTripper) http.RoundTripper {
	return counted{account, next}
}

type counted struct {
	account string
	next    http.RoundTripper
}

func (c counted) RoundTrip(r *http.Request) (*http.Response, error) {
	response, err := c.next.RoundTrip(r)
	code := "error"
	if err == nil {
		code = strconv.Itoa(response.StatusCode)
	}
	cloudRequests.WithLabelValues(c.account, code).Inc()
	return response, err
}
