package metrics

import (
	"cmp"
	"strconv"
	"sync/atomic"

	"github.com/prometheus/client_golang/prometheus"
	"k8s.io/apimachinery/pkg/api/meta"
	"sigs.k8s.io/controller-runtime/pkg/metrics"

	"github.com/spanlb/spanlb/regions/v1alpha1"
)

var (
	balancers = prometheus.NewDesc("spanlb_balancers", "Balancers by phase.", []string{"provider", "phase"}, nil)
	failing   = prometheus.NewDesc("spanlb_balancers_failing",
		"Balancers that do not match their spec because of an error.", []string{"provider"}, nil)
	cost = prometheus.NewDesc("spanlb_monthly_cost",
		"Estimated monthly price of the balancers, before tax and traffic.", []string{"provider", "currency"}, nil)

	// ServicesNotReady counts claimed Services whose spanlb.dev/Ready is false.
	ServicesNotReady = factory.NewGauge(prometheus.GaugeOpts{
		Name: "spanlb_services_not_ready", Help: "Claimed Services whose condition spanlb.dev/Ready is false.",
	})

	collector = &balancerCollector{}
)

func init() { metrics.Registry.MustRegister(collector) }

// Count makes each scrape count the RegionalBalancers that list returns. Only
// the leader calls it, so sums across replicas are right.
func Count(list func() []*v1alpha1.RegionalBalancer) { collector.list.Store(&list) }

type balancerCollector struct {
	list atomic.Pointer[func() []*v1alpha1.RegionalBalancer]
}

func (*balancerCollector) Describe(to chan<- *prometheus.Desc) {
	to <- balancers
	to <- failing
	to <- cost
}

func (c *balancerCollector) Collect(to chan<- prometheus.Metric) {
	list := c.list.Load()
	if list == nil {
		return
	}
	phases, prices, failures := map[[2]string]float64{}, map[[2]string]float64{}, map[string]float64{}
	for _, rb := range (*list)() {
		provider := rb.Spec.Provider
		phases[[2]string{provider, string(cmp.Or(rb.Status.Phase, v1alpha1.Provisioning))}]++
		failures[provider] += 0
		ready := meta.FindStatusCondition(rb.Status.Conditions, v1alpha1.ConditionReady)
		if ready != nil && ready.Status != "True" && ready.Reason != "Working" {
			failures[provider]++
		}
		if price := rb.Status.MonthlyPrice; price != nil {
			amount, _ := strconv.ParseFloat(price.Amount, 64) // The CRD's pattern has checked it.
			prices[[2]string{provider, price.Currency}] += amount
		}
	}
	for labels, n := range phases {
		to <- prometheus.MustNewConstMetric(balancers, prometheus.GaugeValue, n, labels[:]...)
	}
	for labels, sum := range prices {
		to <- prometheus.MustNewConstMetric(cost, prometheus.GaugeValue, sum, labels[:]...)
	}
	for provider, n := range failures {
		to <- prometheus.MustNewConstMetric(failing, prometheus.GaugeValue, n, provider)
	}
}
