package install

import (
	"maps"
	"slices"
	"strings"
	"testing"

	"github.com/spanlb/spanlb/e2e/internal/must"
)

func TestEachAlertLinksToItsRunbook(t *testing.T) {
	const page = "/docs/runbooks.md"
	runbooks := map[string]bool{}
	for line := range strings.Lines(must.Read(t, checkout+page)) {
		if heading, ok := strings.CutPrefix(strings.TrimSpace(line), "### "); ok {
			runbooks[heading] = true
		}
	}
	for _, r := range rulesOf(t, must.Read(t, alertsFile)) {
		want := "https://github.com/spanlb/spanlb/blob/main" + page + "#" + strings.ToLower(r.Alert)
		if got := r.Annotations["runbook_url"]; got != want {
			t.Errorf("the runbook_url of %s is %q, want %s", r.Alert, got, want)
		}
		if !runbooks[r.Alert] {
			t.Errorf("%s lacks the heading ### %s", page, r.Alert)
		}
		delete(runbooks, r.Alert)
	}
	if len(runbooks) > 0 {
		t.Errorf("these runbooks have no alert: %v", slices.Sorted(maps.Keys(runbooks)))
	}
}
