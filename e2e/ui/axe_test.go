//go:build e2e

package ui

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/chromedp/chromedp"

	"github.com/spanlb/spanlb/e2e/internal/must"
)

// axeVersion is also in .ci/run, which installs it.
const axeVersion = "4.14.1"

// readAxe returns the script of axe-core, the accessibility checker.
func readAxe(t *testing.T) string {
	t.Helper()
	cache, err := os.UserCacheDir()
	must.OK(t, err)
	dir := filepath.Join(cache, "spanlb", "axe-core-"+axeVersion)
	script, err := os.ReadFile(filepath.Join(dir, "node_modules", "axe-core", "axe.min.js"))
	if err != nil {
		t.Fatalf("%v: run npm install --prefix %s axe-core@%s", err, dir, axeVersion)
	}
	return string(script)
}

type violation struct {
	Rule, Impact, Element, Summary string
}

// violations runs all of axe's default rules on the tab's page. What the browser's debugger
// evaluates is exempt from the page's content security policy.
func (b *tab) violations(axe string) []violation {
	b.t.Helper()
	if !eval[bool](b, `"axe" in window`) {
		run(b, chromedp.Evaluate[chromedp.Void](axe))
	}
	// Without preload, axe does not fetch the style sheets again, which only experimental rules read.
	return eval[[]violation](b, `axe.run({preload: false, resultTypes: ["violations"]}).then(result =>
		result.violations.flatMap(v => v.nodes.map(n =>
			({Rule: v.id, Impact: n.impact, Element: n.html, Summary: n.failureSummary}))))`)
}

// look checks the tab's page at both widths and in both colour schemes, and saves a picture
// of each in $SPANLB_SCREENSHOTS, if that is set.
func (b *tab) look(axe, name string) {
	b.t.Helper()
	defer b.emulate(desktop, "light")
	for size, width := range map[string]int64{"desktop": desktop, "phone": phone} {
		for _, scheme := range []string{"light", "dark"} {
			b.emulate(width, scheme)
			name := name + "-" + size + "-" + scheme
			if dir := os.Getenv("SPANLB_SCREENSHOTS"); dir != "" {
				must.OK(b.t, os.MkdirAll(dir, 0o700))
				must.Write(b.t, dir, name+".png", string(run(b, chromedp.FullScreenshot(100))))
			}
			if wide := eval[int64](b, `document.documentElement.scrollWidth`); wide > width {
				b.t.Errorf("%s is %d px wide, so it scrolls sideways", name, wide)
			}
			for _, v := range b.violations(axe) {
				report := b.t.Logf
				if v.Impact == "serious" || v.Impact == "critical" {
					report = b.t.Errorf
				}
				report("%s: %s (%s) at %s\n%s", name, v.Rule, v.Impact, v.Element, v.Summary)
			}
		}
	}
}
