//go:build e2e

package install

import (
	"fmt"
	"maps"
	"slices"
	"strings"
	"testing"

	"sigs.k8s.io/yaml"

	"github.com/spanlb/spanlb/e2e/internal/must"
)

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
	`spanlb_history_writes_total{result="success"}`:             "0+5x180",
	`spanlb_history_writes_total{result="failure"}`:             "3+0x180",
}

// triggers has, for each alert, the one series that makes it fire and no other.
var triggers = map[string][2]string{
	"SpanlbNoLeader":             {`leader_election_master_status{name="spanlb",instance="a"}`, "0+0x180"},
	"SpanlbServiceDown":          {`spanlb_service_down{service_name="web"}`, "1+0x180"},
	"SpanlbRegionUnhealthy":      {`spanlb_balancers_unhealthy{region="r"}`, "1+0x180"},
	"SpanlbRegionFlapping":       {`spanlb_balancers_flapping{region="r"}`, "1+0x180"},
	"SpanlbHistoryFailing":       {`spanlb_history_writes_total{result="failure"}`, "0+1x180"},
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
	var tests []ruleTest
	for _, r := range rulesOf(t, must.Read(t, alertsFile)) {
		trigger, ok := triggers[r.Alert]
		if !ok {
			t.Fatalf("nothing makes %s fire", r.Alert)
		}
		all := maps.Clone(healthy)
		all[trigger[0]] = trigger[1]
		test := ruleTest{Name: r.Alert}
		for name, values := range all {
			test.Input = append(test.Input, series{name, values})
		}
		test.want(150, `count by (alertname) (ALERTS{alertstate="firing"})`, sample{named(r.Alert, ""), 1})
		tests = append(tests, test)
	}
	testRules(t, tests...)
}

// The first leader's series ends at minute 150, and the next leader's begins a minute later.
func TestNoAlertResolvesWhenTheLeaderChanges(t *testing.T) {
	var tests []ruleTest
	for alert, trigger := range triggers {
		name, labels, _ := strings.Cut(strings.TrimSuffix(trigger[0], "}"), "{")
		if alert == "SpanlbNoLeader" || strings.HasPrefix(alert, "SpanlbDNS") {
			continue // These are about a replica, or about having no leader.
		}
		from := func(instance string) string { return fmt.Sprintf("%s{instance=%q,%s}", name, instance, labels) }
		values := strings.TrimSuffix(trigger[1], "x180")
		test := ruleTest{Name: alert, Input: []series{
			{from("a"), values + "x149 stale"}, {from("b"), "_x151 " + values + "x30"},
		}}
		for minute := 149; minute < 180; minute++ {
			test.want(minute, `count(ALERTS`+named(alert, `alertstate="firing"`)+`)`, sample{"{}", 1})
		}
		tests = append(tests, test)
	}
	testRules(t, tests...)
}

func TestTheDashboardShowsARegionsFirstOutage(t *testing.T) {
	const changes = `spanlb_answer_changes_total`
	queries := queriesOf(t, must.Read(t, chart+"/monitoring/dashboard.json"))
	n := slices.IndexFunc(queries, func(q rule) bool { return strings.Contains(q.Expr, changes) })
	if n < 0 {
		t.Fatalf("no panel shows %s", changes)
	}
	// The counter appears at minute 10, and the scrape of minute 20 fails.
	test := ruleTest{Input: []series{{changes + `{region="r"}`, "_x10 1000+0x9 stale 1000+0x10"}}}
	for minute, want := range map[int]float64{10: 1000, 14: 1000, 16: 0, 25: 0} {
		test.want(minute, queries[n].Expr, sample{`{region="r"}`, want})
	}
	testRules(t, test)
}
