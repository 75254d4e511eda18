//go:build e2e

package install

import (
	"fmt"
	"path/filepath"
	"testing"

	"sigs.k8s.io/yaml"

	"github.com/spanlb/spanlb/e2e/internal/must"
)

// ruleTest is one test of `promtool test rules`. Its series have a sample a minute.
type ruleTest struct {
	Name     string     `json:"name"`
	Interval string     `json:"interval"`
	Input    []series   `json:"input_series"`
	Checks   []exprTest `json:"promql_expr_test"`
}

type series struct {
	Name   string `json:"series"`
	Values string `json:"values"`
}

type exprTest struct {
	Expr string   `json:"expr"`
	At   string   `json:"eval_time"`
	Want []sample `json:"exp_samples"`
}

type sample struct {
	Labels string  `json:"labels"`
	Value  float64 `json:"value"`
}

func (r *ruleTest) want(minute int, expr string, samples ...sample) {
	r.Checks = append(r.Checks, exprTest{expr, fmt.Sprint(minute, "m"), samples})
}

// named returns the labels of an alert, with more after its name.
func named(alert, more string) string { return fmt.Sprintf("{alertname=%q,%s}", alert, more) }

// testRules runs the tests against the chart's alerts, which promtool evaluates once a minute.
func testRules(t *testing.T, tests ...ruleTest) {
	t.Helper()
	rules, err := filepath.Abs(alertsFile)
	must.OK(t, err)
	for n := range tests {
		tests[n].Interval = "1m"
	}
	text, err := yaml.Marshal(struct {
		Rules []string   `json:"rule_files"`
		Tests []ruleTest `json:"tests"`
	}{[]string{rules}, tests})
	must.OK(t, err)
	run(t, "promtool", "test", "rules", file(t, string(text)))
}
