//go:build e2e

package install

import (
	"strings"
	"testing"
)

// A timeline has a character for each minute. In a series, a digit is the value, K is 1,000, and a dot means that
// the scrape lacks it. In an alert, ! means that it fires.
type timeline struct{ minutes, labels string }

var timelineValues = strings.NewReplacer("K", "1000", ".", "stale")

// A story is what the leaders report, and the alerts that must follow.
type story struct {
	name          string
	input, alerts []timeline
}

// tell checks, at every minute of each story, that exactly its alerts fire, with exactly their labels.
func tell(t *testing.T, alert, metric string, stories []story) {
	t.Helper()
	firing := `sum without (alertname, alertstate) (ALERTS` + named(alert, `alertstate="firing"`) + `)`
	for _, s := range stories {
		var test ruleTest
		for _, in := range s.input {
			values := timelineValues.Replace(strings.Join(strings.Split(in.minutes, ""), " "))
			test.Input = append(test.Input, series{metric + "{" + in.labels + "}", values})
		}
		for minute := range len(s.input[0].minutes) {
			var want []sample
			for _, a := range s.alerts {
				if a.minutes[minute] == '!' {
					want = append(want, sample{"{" + a.labels + "}", 1})
				}
			}
			test.want(minute, firing, want...)
		}
		t.Run(s.name, func(t *testing.T) { testRules(t, test) })
	}
}

const (
	oldLeader = `instance="a",`
	newLeader = `instance="b",`
	critical  = `severity="critical",`
	warning   = `severity="warning",`
	nuremberg = `provider="hetzner",region="nbg1",`
	helsinki  = `provider="hetzner",region="hel1",`
)

func TestServiceDownAlert(t *testing.T) {
	const web, other = `service_namespace="shop",service_name="web"`, `service_namespace="blog",service_name="web"`
	tell(t, "SpanlbServiceDown", "spanlb_service_down", []story{
		{"each Service has its own", []timeline{
			{".11111.............", web},
			{"....111111.........", other},
		}, []timeline{
			{"...!!!!!!!!........", critical + web},
			{"......!!!!!!!!!....", critical + other},
		}},
		{"a restart is too short", []timeline{
			{".11......11......", web},
		}, nil},
		{"a flap is one alert", []timeline{
			{".111....1...111..1.......", web},
		}, []timeline{
			{"...!!!!!!!!!!!!!!!!!!!!..", critical + web},
		}},
		{"the leader changes", []timeline{
			{".1111...............", oldLeader + web},
			{"......1111111.......", newLeader + web},
		}, []timeline{
			{"...!!!!!!!!!!!!!!!..", critical + web},
		}},
	})
}

func TestRegionUnhealthyAlert(t *testing.T) {
	tell(t, "SpanlbRegionUnhealthy", "spanlb_balancers_unhealthy", []story{
		{"a thousand Services and three causes are one alert", []timeline{
			{".KK.......................", nuremberg + `cause="probes"`},
			{"...KKKKKK.................", nuremberg + `cause="backends"`},
			{".......999KKK.............", nuremberg + `cause="targets"`},
		}, []timeline{
			{"......!!!!!!!!!!!!!!!!!...", warning + nuremberg},
		}},
		{"each region has its own", []timeline{
			{".111111...............", nuremberg},
			{"....111111............", helsinki},
		}, []timeline{
			{"......!!!!!!!!!!!.....", warning + nuremberg},
			{".........!!!!!!!!!!!..", warning + helsinki},
		}},
		{"short outages are left to the alert on flapping", []timeline{
			{".KKKKK..KK..KK..KKKK..K...", nuremberg},
		}, nil},
		{"a flap is one alert", []timeline{
			{".KKKKKK.........KKKKKK..K..K............", nuremberg},
		}, []timeline{
			{"......!!!!!!!!!!!!!!!!!!!!!!!!!!!!!!!!..", warning + nuremberg},
		}},
		{"the leader changes", []timeline{
			{".KKKKKKK.........................", oldLeader + nuremberg},
			{".........KKKKKKKKKKKK............", newLeader + nuremberg},
		}, []timeline{
			{"......!!!!!!!!!!!!!!!!!!!!!!!!!..", warning + nuremberg},
		}},
	})
}

func TestRegionFlappingAlert(t *testing.T) {
	tell(t, "SpanlbRegionFlapping", "spanlb_balancers_flapping", []story{
		{"it fires at once, and not before", []timeline{
			{"....KKKKK................................", nuremberg},
		}, []timeline{
			{"....!!!!!!!!!!!!!!!!!!!!!!!!!!!!!!!!!!!..", warning + nuremberg},
		}},
		{"bursts are one alert", []timeline{
			{".11111..............22222................................", nuremberg},
		}, []timeline{
			{".!!!!!!!!!!!!!!!!!!!!!!!!!!!!!!!!!!!!!!!!!!!!!!!!!!!!!!..", warning + nuremberg},
		}},
		{"the new leader has to count five changes", []timeline{
			{".KKK..............................................................", oldLeader + nuremberg},
			{".............................KKKKK................................", newLeader + nuremberg},
		}, []timeline{
			{".!!!!!!!!!!!!!!!!!!!!!!!!!!!!!!!!!!!!!!!!!!!!!!!!!!!!!!!!!!!!!!!..", warning + nuremberg},
		}},
	})
}

// Prometheus 3 leaves the oldest sample out of a window, and so ends this alert a minute sooner than Prometheus 2.
// These stories therefore stop before it ends.
func TestHistoryFailingAlert(t *testing.T) {
	const failure, success = `result="failure"`, `result="success"`
	tell(t, "SpanlbHistoryFailing", "spanlb_history_writes_total", []story{
		{"one write fails every 5 min, while others succeed", []timeline{
			{"01111122222333334444455555", failure},
			{"01112223334445556667778888", success},
		}, []timeline{
			{".....................!!!!!", warning},
		}},
		{"a short fault, and a failure now and then", []timeline{
			{"0567777777777777888888888888999999999999", failure},
			{"0000123456789999999999999999999999999999", success},
		}, nil},
		{"a flap is one alert", []timeline{
			{"0111112222233333444445555555555555555566666777", failure},
		}, []timeline{
			{".....................!!!!!!!!!!!!!!!!!!!!!!!!!", warning},
		}},
		{"the leader changes", []timeline{
			{"01111122222333334444455555...........................", oldLeader + failure},
			{"00000000000000000000000000001111122222333334444455555", newLeader + failure},
		}, []timeline{
			{".....................!!!!!!!!!!!!!!!!!!!!!!!!!!!!!!!!", warning},
		}},
	})
}
