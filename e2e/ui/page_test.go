//go:build e2e

package ui

import (
	"context"
	"fmt"
	"slices"
	"testing"

	"github.com/chromedp/chromedp"
	"github.com/chromedp/chromedp/kb"

	"github.com/spanlb/spanlb/e2e/internal/build"
	"github.com/spanlb/spanlb/e2e/internal/must"
	"github.com/spanlb/spanlb/e2e/internal/sandbox"
	"github.com/spanlb/spanlb/e2e/internal/wait"
)

// suite is what the page's tests share. Each leaves the fleet as it found it.
type suite struct {
	fleet
	browser context.Context
	axe     string
	// admin is the page of someone who may do everything.
	admin *sandbox.UI
}

func TestPage(t *testing.T) {
	s := suite{axe: readAxe(t), browser: startBrowser(t), fleet: startFleet(t)}
	operator, err := s.NewUser(t.Context(), "operator", "{apiGroups: ['*'], resources: ['*'], verbs: ['*']}")
	must.OK(t, err)
	// The API server takes a moment to act on a new role.
	wait.Eventually(t, func() error {
		_, err := s.Spanlb(t.Context(), "history", "-A", "--kubeconfig="+operator)
		return err
	})
	s.admin = s.startUI(t, operator)
	t.Run("views", s.views)
	t.Run("fault", s.fault)
	t.Run("keyboard", s.keyboard)
	t.Run("markup", s.markup)
	t.Run("tenant", s.tenant)
	t.Run("empty", s.empty)
	t.Run("server ends", s.serverEnds)
	t.Run("API server away", s.apiServerAway)

	writes, _, err := s.Audit(0)
	if must.OK(t, err); len(writes) > 0 {
		t.Errorf("the page wrote to the cluster: %+v", writes)
	}
}

func (s suite) startUI(t *testing.T, kubeconfig string, args ...string) *sandbox.UI {
	t.Helper()
	ui, err := s.StartUI(t.Context(), kubeconfig, args...)
	must.OK(t, err)
	return ui
}

func (s suite) open(t *testing.T, ui *sandbox.UI, path string) *tab {
	t.Helper()
	b := newTab(t, s.browser, ui)
	b.open(path)
	return b
}

// row selects the table row of a Service or a region.
func row(id string) string { return fmt.Sprintf("tr[id=%q]", id) }

// rows lists the Services or regions of the open page's table, in order.
func (b *tab) rows() []string {
	b.t.Helper()
	return eval[[]string](b, `[...document.querySelectorAll("tbody tr[id]")].map(row => row.id)`)
}

func (b *tab) awaitRows(want ...string) {
	b.t.Helper()
	wait.Eventually(b.t, func() error {
		got := b.rows()
		return wait.That(slices.Equal(got, want), "the rows are %q, want %q", got, want)
	})
}

func (s suite) views(t *testing.T) {
	b := s.open(t, s.admin, "/")
	b.awaitText("#tile-Down", "1")
	b.awaitText("#tile-Degraded", "4")
	b.awaitText("#tile-Ready", "7")
	b.awaitText("tbody tr:first-child", "media/podcasts", "Down")
	b.awaitText(row("platform/grafana"), "Refused")
	b.awaitText(row("shop/storefront"), "Degraded", "Unhealthy", "Drained")
	b.look(s.axe, "fleet")

	for _, view := range []struct {
		name, path string
		shows      []string
	}{
		{"service", "/services/shop/checkout", []string{"checkout.shop.c1", "75%", "25%", "Next:", ireland}},
		{"regions", "/regions", []string{"linode/us-east Down", "hetzner/fsn1 Drained Network maintenance"}},
		{"region", "/regions/hetzner/nbg1", []string{"would be hurt", "spanlb drain hetzner/nbg1", "moves to gcp"}},
		{"region-drained", "/regions/hetzner/fsn1", []string{"Network maintenance", "spanlb undrain hetzner/fsn1"}},
		{"history", "/history?q=media", []string{"NoHealthyRegion", "Drained", "left the DNS answer"}},
		{"cost", "/cost", []string{"platform", "EUR", "USD", "Serve only where the Pods are"}},
	} {
		b.open(view.path)
		b.awaitText("main", view.shows...)
		b.look(s.axe, view.name)
	}
}

func (s suite) fault(t *testing.T) {
	list, service := s.open(t, s.admin, "/"), s.open(t, s.admin, "/services/platform/status")
	becomes := func(state, event string) {
		t.Helper()
		list.awaitText(row("platform/status"), state)
		service.awaitText("main > .title", state)
		service.awaitText("#timeline", event)
	}
	list.withoutReload(func() {
		service.withoutReload(func() {
			becomes("Ready", "Published")
			s.setReady(t, false, "platform", "status", tokyo)
			becomes("Degraded", "Unhealthy")
			service.awaitText("#answer", "azure/japaneast Left out", "gcp/us-central1 100%")

			s.setReady(t, false, "platform", "status", iowa)
			becomes("Down", "NoHealthyRegion")
			list.awaitText("tbody tr:nth-child(2)", "platform/status")

			s.setReady(t, true, "platform", "status", iowa, tokyo)
			becomes("Ready", "HealthyAgain")
			service.awaitNoText("main", "Left out", "Problems")
		})
	})
}

// tabTo presses Tab until an element that matches a CSS selector has the focus.
func (b *tab) tabTo(selector string) {
	b.t.Helper()
	for range 40 {
		if b.press(kb.Tab); b.hasFocus(selector) {
			return
		}
	}
	b.t.Fatalf("Tab does not reach %s", selector)
}

// hasFocus also requires that the focus can be seen.
func (b *tab) hasFocus(selector string) bool {
	b.t.Helper()
	return eval[bool](b, fmt.Sprintf(`document.activeElement.matches(%q) &&
		getComputedStyle(document.activeElement).outlineStyle != "none"`, selector))
}

func (s suite) keyboard(t *testing.T) {
	const search, link = "input[name=q]", `a[href="/services/platform/registry"]`
	b := s.open(t, s.admin, "/")
	b.awaitText("main", "platform/registry")
	b.withoutReload(func() {
		b.tabTo(search)
		b.press("platform/ aws")
		b.awaitRows("platform/grafana", "platform/ingress", "platform/registry")

		s.setReady(t, false, "platform", "registry", nuremberg)
		b.awaitRows("platform/grafana", "platform/registry", "platform/ingress")
		// Typing goes on where it stopped only if the box has kept its text, its focus and its caret.
		b.press("/eu")
		wait.Eventually(t, func() error {
			query := eval[string](b, `new URL(location).searchParams.get("q")`)
			return wait.That(query == "platform/ aws/eu", "the address has the search %q", query)
		})

		b.tabTo(link)
		s.setReady(t, true, "platform", "registry", nuremberg)
		b.awaitRows("platform/grafana", "platform/ingress", "platform/registry")
		s.setReady(t, false, "platform", "registry", nuremberg)
		b.awaitRows("platform/grafana", "platform/registry", "platform/ingress")
		s.setReady(t, true, "platform", "registry", nuremberg)
		if !b.hasFocus(link) {
			t.Fatal("the link lost the focus when its row moved")
		}
	})
	b.press(kb.Enter)
	b.awaitText("h1", "platform/registry")
}

func (s suite) markup(t *testing.T) {
	// The policy would stop these scripts even if the markup were parsed, so the test also looks for the elements.
	const markup = `<img class=injected src=/ onerror=alert(1)><script class=injected>alert(2)</script>`
	// asText checks what a live update has put on the page, and then the page as the server sends it.
	asText := func(b *tab, selector string) {
		t.Helper()
		for range 2 {
			b.awaitText(selector, markup)
			if eval[bool](b, `document.querySelector(".injected") != null`) {
				t.Errorf("the markup in %s was parsed", selector)
			}
			run(b, chromedp.Reload())
		}
	}
	annotate := func(value string) {
		must.OK(t, s.Client.Patch(t.Context(), build.ServiceRef("shop", "search"),
			build.MergePatch(`{"metadata":{"annotations":{"spanlb.dev/dns-routing":`+value+`}}}`)))
	}
	b := s.open(t, s.admin, "/services/shop/search")
	annotate(`"` + markup + `"`)
	defer annotate("null")
	asText(b, "#settings")
	asText(b, "#problems")
	b.look(s.axe, "service-bad-annotation")
	b.open("/")
	asText(b, row("shop/search"))

	b.open("/regions/azure/japaneast")
	s.spanlb(t, "drain", "azure/japaneast", "--force", "--reason="+markup)
	defer s.spanlb(t, "undrain", "azure/japaneast")
	asText(b, "#drain")
	for _, path := range []string{"/regions", "/services/platform/ingress", "/history"} {
		b.open(path)
		asText(b, "main")
	}

	// The server repeats a search in an attribute, which the quote would end.
	const typed = `">` + markup
	b.open("/")
	b.tabTo("input[name=q]")
	b.press(typed)
	b.awaitText("main", "No Service matches")
	_, err := chromedp.RunResponse(b.ctx, chromedp.KeyEvent(kb.Enter))
	must.OK(t, err)
	if got := eval[string](b, `document.querySelector("input[name=q]").value`); got != typed ||
		eval[bool](b, `document.querySelector(".injected") != null`) {
		t.Errorf("the search was parsed as markup, and its box has %q", got)
	}
}
