//go:build interop

package install

import (
	"fmt"
	"path/filepath"
	"strings"
	"testing"

	"sigs.k8s.io/yaml"

	"github.com/spanlb/spanlb/e2e/internal/must"
)

const alertsFile = chart + "/monitoring/alerts.yaml"

func TestTheDashboardsQueriesParse(t *testing.T) {
	queries := queriesOf(t, must.Read(t, chart+"/monitoring/dashboard.json"))
	for n, q := range queries {
		queries[n] = rule{Record: fmt.Sprint("query_", n), Expr: strings.ReplaceAll(q.Expr, "$__rate_interval", "5m")}
	}
	text, err := yaml.Marshal(ruleFile{[]ruleGroup{{"dashboard", queries}}})
	must.OK(t, err)
	run(t, "promtool", "check", "rules", file(t, string(text)), alertsFile)
}

// healthy is a leader and a follower with nothing wrong, a sample a minute.
var healthy = map[string]string{
	`leader_election_master_status{name="spanlb",instance="a"}`: "1+0x180",
	`leader_election_master_status{name="spanlb",instance="b"}`: "0+0x180",
	`spanlb_account_ready{account="x"}`:                         "1+0x180",
	`spanlb_services_not_ready`:                                 "0+0x180",
	`spanlb_balancers_failing{provider="p"}`:                    "0+0x180",
	`spanlb_balancers{phase="Published"}`:                       "3+0x180",
	`spanlb_orphans{account="x"}`:                               "0+0x180",
	`spanlb_cloud_requests_total{account="x",code="200"}`:       "0+100x180",
	`spanlb_cloud_requests_total{account="x",code="503"}`:       "0+1x180",
	`spanlb_cloud_errors_total{account="x",kind="throttled"}`:   "5+0x180",
	`spanlb_drift_repairs_total{provider="p"}`:                  "1+0x180",
	`spanlb_dns_responses_total{rcode="NOERROR"}`:               "0+100x180",
	`spanlb_dns_last_contact_timestamp_seconds{instance="a"}`:   "0+0x180",
	`spanlb_dns_last_contact_timestamp_seconds{instance="c"}`:   "0+60x180",
	`spanlb_dns_load_failing{source="geo-db"}`:                  "0+0x180",
	`spanlb_dns_addresses_down`:                                 "0+0x180",
	`spanlb_drain_start_timestamp_seconds{provider="p"}`:        "0+0x180",
	`spanlb_regions_unheld`:                                     "0+0x180",
}

// triggers has, for each alert, the one series that makes it fire and no other.
var triggers = map[string][2]string{
	"SpanlbNoLeader":             {`leader_election_master_status{name="spanlb",instance="a"}`, "0+0x180"},
	"SpanlbAccountNotReady":      {`spanlb_account_ready{account="x"}`, "0+0x180"},
	"SpanlbServicesNotReady":     {`spanlb_services_not_ready`, "2+0x180"},
	"SpanlbBalancersFailing":     {`spanlb_balancers_failing{provider="p"}`, "1+0x180"},
	"SpanlbBalancersNotRetiring": {`spanlb_balancers{phase="Draining"}`, "1+0x180"},
	"SpanlbDrainForgotten":       {`spanlb_drain_start_timestamp_seconds{provider="p"}`, "-43200+0x180"},
	"SpanlbRegionsUnheld":        {`spanlb_regions_unheld`, "1+0x180"},
	"SpanlbOrphans":              {`spanlb_orphans{account="x"}`, "1+0x180"},
	"SpanlbCloudErrors":          {`spanlb_cloud_requests_total{account="x",code="error"}`, "0+100x180"},
	"SpanlbCloudThrottled":       {`spanlb_cloud_errors_total{account="x",kind="throttled"}`, "0+1x180"},
	"SpanlbRepeatedDrift":        {`spanlb_drift_repairs_total{provider="p"}`, "0+1x180"},
	"SpanlbDNSFailing":           {`spanlb_dns_responses_total{rcode="SERVFAIL"}`, "0+50x180"},
	"SpanlbDNSStale":             {`spanlb_dns_last_contact_timestamp_seconds{instance="c"}`, "60+0x180"},
	"SpanlbDNSLoadFailing":       {`spanlb_dns_load_failing{source="geo-db"}`, "1+0x180"},
	"SpanlbAddressesDown":        {`spanlb_dns_addresses_down`, "1+0x180"},
	"SpanlbDNSEndpointsFailing":  {`spanlb_dns_endpoint_writes_total{result="failure"}`, "0+1x180"},
}

func TestEachAlertFiresForItsTroubleAlone(t *testing.T) {
	rules, err := filepath.Abs(alertsFile)
	must.OK(t, err)
	var text strings.Builder
	fmt.Fprintf(&text, "rule_files: [%q]\ntests:\n", rules)
	for _, r := range rulesOf(t, must.Read(t, rules)) {
		trigger, ok := triggers[r.Alert]
		if !ok {
			t.Fatalf("nothing makes %s fire", r.Alert)
		}
		fmt.Fprintf(&text, "- interval: 1m\n  input_series:\n  - {series: %q, values: %q}\n", trigger[0], trigger[1])
		for series, values := range healthy {
			if series != trigger[0] {
				fmt.Fprintf(&text, "  - {series: %q, values: %q}\n", series, values)
			}
		}
		fmt.Fprintf(&text, `  promql_expr_test:
  - expr: count by (alertname) (ALERTS{alertstate="firing"})
    eval_time: 150m
    exp_samples: [{labels: '{alertname=%q}', value: 1}]
`, r.Alert)
	}
	run(t, "promtool", "test", "rules", file(t, text.String()))
}
