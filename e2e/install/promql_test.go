package install

import (
	"fmt"
	"regexp"
	"strings"
	"testing"

	"sigs.k8s.io/yaml"

	"github.com/spanlb/spanlb/e2e/internal/must"
)

const alertsFile = chart + "/monitoring/alerts.yaml"

type rule struct {
	Alert  string `json:"alert,omitempty"`
	Record string `json:"record,omitempty"`
	Expr   string `json:"expr"`

	Annotations map[string]string `json:"annotations,omitempty"`
}

type ruleGroup struct {
	Name  string `json:"name"`
	Rules []rule `json:"rules"`
}

type ruleFile struct {
	Groups []ruleGroup `json:"groups"`
}

func rulesOf(t *testing.T, text string) (all []rule) {
	var file ruleFile
	must.OK(t, yaml.Unmarshal([]byte(text), &file))
	for _, group := range file.Groups {
		all = append(all, group.Rules...)
	}
	return all
}

func queriesOf(t *testing.T, text string) (all []rule) {
	var dashboard struct{ Panels []struct{ Targets []rule } }
	must.OK(t, yaml.Unmarshal([]byte(text), &dashboard))
	for _, panel := range dashboard.Panels {
		all = append(all, panel.Targets...)
	}
	return all
}

var (
	quoted      = regexp.MustCompile(`"[^"]*"`)
	labelList   = regexp.MustCompile(`\b(?:by|on) \([^)]*\)|\{[^}]*\}`)
	notAName    = regexp.MustCompile(`\[[^\]]*\]|\w+\(|\b(?:by|on|sum|min|max|and|or|unless|offset)\b`)
	identifiers = regexp.MustCompile(`\b[a-zA-Z_]\w*`)
)

// namesIn returns the metrics and the labels that a PromQL expression names.
func namesIn(expr string) (metrics, labels []string) {
	words := func(s string) []string { return identifiers.FindAllString(notAName.ReplaceAllString(s, " "), -1) }
	expr = quoted.ReplaceAllString(expr, "")
	return words(labelList.ReplaceAllString(expr, " ")), words(strings.Join(labelList.FindAllString(expr, -1), " "))
}

// lacking returns an error that names a metric or label of the expression that is not in the scrape.
func lacking(expr, scrape string) error {
	metrics, labels := namesIn(expr)
	if len(metrics) == 0 {
		return fmt.Errorf("no metric in %s", expr)
	}
	// Prometheus adds these.
	series := "{instance=,job="
	for _, name := range metrics {
		lines := regexp.MustCompile(`(?m)^`+name+`[{ ].*`).FindAllString(scrape, -1)
		if len(lines) == 0 {
			return fmt.Errorf("no metric %s", name)
		}
		series += strings.Join(lines, "")
	}
	for _, label := range labels {
		if !strings.Contains(series, "{"+label+"=") && !strings.Contains(series, ","+label+"=") {
			return fmt.Errorf("no label %s on %v", label, metrics)
		}
	}
	return nil
}

func TestLacking(t *testing.T) {
	const scrape = "# HELP b\na_total{code=\"200\"} 1\n"
	for expr, want := range map[string]string{
		`sum by (code) (rate(a_total{code=~"5..|b"}[5m])) > 0.5`: "<nil>",
		`a_total / b`:                 "no metric b",
		`a`:                           "no metric a",
		`sum by (kind) (a_total)`:     "no label kind on [a_total]",
		`absent(a_total{status="1"})`: "no label status on [a_total]",
	} {
		if got := fmt.Sprint(lacking(expr, scrape)); got != want {
			t.Errorf("%s: got %s, want %s", expr, got, want)
		}
	}
}
