//go:build e2e

package install

import (
	"errors"
	"fmt"
	"net"
	"slices"
	"strings"
	"testing"

	"github.com/miekg/dns"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/yaml"

	"github.com/spanlb/spanlb/e2e/internal/build"
	"github.com/spanlb/spanlb/e2e/internal/must"
	"github.com/spanlb/spanlb/e2e/internal/sandbox"
	"github.com/spanlb/spanlb/e2e/internal/sim/hetzner"
	"github.com/spanlb/spanlb/e2e/internal/wait"
)

func (i *installation) metrics(t *testing.T) {
	installed := func(object, path string) string {
		return i.kubectl(t, "get", object, "--namespace", sandbox.Namespace, "-o=jsonpath={"+path+"}")
	}
	alerts := rulesOf(t, installed("prometheusrule/spanlb", ".spec"))
	queries := queriesOf(t, installed("configmap/spanlb-dashboard", `.data.spanlb\.json`))
	if len(alerts) == 0 || len(queries) == 0 {
		t.Fatalf("%d alerts and %d queries", len(alerts), len(queries))
	}
	i.flap(t)
	// The gauges of outages have a series only during one.
	i.kubectl(t, "set", "selector", "service/secure", "app=none")
	defer i.kubectl(t, "set", "selector", "service/secure", "app=web")
	must.OK(t, i.await(t.Context(), func() error {
		scrape, err := i.controller.Scrape(t.Context())
		more, moreErr := i.dns.Scrape(t.Context())
		err = errors.Join(err, moreErr)
		for _, r := range slices.Concat(alerts, queries) {
			err = errors.Join(err, lacking(r.Expr, scrape+more))
		}
		if err != nil {
			i.triggerCounters(t)
		}
		return err
	}))
	t.Logf("%d alerts and %d queries name only what was scraped", len(alerts), len(queries))

	var selector metav1.LabelSelector
	must.OK(t, yaml.Unmarshal([]byte(installed("servicemonitor/spanlb", ".spec.selector")), &selector))
	selected := i.kubectl(t, "get", "services", "--namespace", sandbox.Namespace, "--selector",
		metav1.FormatLabelSelector(&selector), "-o=name")
	for _, name := range []string{"spanlb-metrics", "spanlb-dns-replicas"} {
		must.OK(t, i.selects(t.Context(), name, installed("servicemonitor/spanlb", ".spec.endpoints[0].port"), 8080, 2))
		if !strings.Contains(selected, name) {
			t.Errorf("the ServiceMonitor selects %q, and not %s", selected, name)
		}
	}
}

// flap takes a region out of the answer and back in, until it counts as flapping.
func (i *installation) flap(t *testing.T) {
	awaitChanges := func(change string, count int) {
		t.Helper()
		want := fmt.Sprintf(`spanlb_answer_changes_total{cause="drain",change=%q,provider="hetzner",region="nbg1"} %d`,
			change, count)
		must.OK(t, i.await(t.Context(), func() error {
			scrape, err := i.controller.Scrape(t.Context())
			return errors.Join(err, wait.That(strings.Contains(scrape, want), "the scrape lacks %s", want))
		}))
	}
	for count := 1; count <= 3; count++ {
		must.OK(t, i.Apply(t.Context(),
			build.YAML("spanlb.dev/v1alpha1", "RegionDrain", "flap", "", "spec: {provider: hetzner, region: nbg1}")))
		awaitChanges("left", count)
		i.kubectl(t, "delete", "regiondrain/flap")
		awaitChanges("rejoined", count)
	}
}

// triggerCounters causes drift and rate-limited queries, because a counter is exported only after
// its first event.
func (i *installation) triggerCounters(t *testing.T) {
	for _, b := range i.Hetzner.LoadBalancers() {
		must.OK(t, i.Hetzner.ChangeLoadBalancer(b.ID, func(b *hetzner.LoadBalancer) {
			b.Algorithm = "least_connections"
		}))
	}
	query, err := new(dns.Msg).SetQuestion(sandbox.Hostname("default", "web")+".", dns.TypeA).Pack()
	must.OK(t, err)
	conn, err := net.Dial("udp", i.dns.DNS)
	must.OK(t, err)
	defer conn.Close()
	for range 20 {
		_, err := conn.Write(query)
		must.OK(t, err)
	}
}
