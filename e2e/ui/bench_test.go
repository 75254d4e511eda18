//go:build e2e

package ui

import (
	"cmp"
	"context"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/chromedp/chromedp"
	"golang.org/x/sync/errgroup"
	"golang.org/x/time/rate"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/spanlb/spanlb/e2e/internal/build"
	"github.com/spanlb/spanlb/e2e/internal/must"
	"github.com/spanlb/spanlb/e2e/internal/rig"
	"github.com/spanlb/spanlb/e2e/internal/sandbox"
	"github.com/spanlb/spanlb/e2e/internal/wait"
	"github.com/spanlb/spanlb/regions/v1alpha1"
)

const (
	// target is for loading a view, and for showing a change.
	target = 2 * time.Second

	loads, changes = 5, 20
	churnPerSecond = 50
	idleTime       = 30 * time.Second
)

// BenchmarkPage prints a Markdown table, and fails if a target is missed. It measures once, whatever
// -benchtime says. docs/performance.md has the method.
func BenchmarkPage(b *testing.B) {
	s := startLargeFleet(b)
	browser := startBrowser(b)
	row := func(what, format string, args ...any) {
		fmt.Printf("| %s | %s |\n", what, fmt.Sprintf(format, args...))
	}
	timed := func(what string, times []time.Duration) {
		slices.Sort(times)
		worst := times[len(times)-1]
		row(what, "Median %.2f s, worst %.2f s", times[len(times)/2].Seconds(), worst.Seconds())
		if worst > target {
			b.Errorf("%s: the target is %s", what, target)
		}
	}

	began := time.Now()
	ui, err := s.StartUI(b.Context(), s.Kubeconfig)
	must.OK(b, err)
	wait.Eventually(b, func() error {
		html, err := sandbox.Fetch(b.Context(), ui.URL)
		return cmp.Or(err, wait.That(strings.Contains(html, nth(1).Name), "the page is loading"))
	})
	fmt.Print("\n| Case | Result |\n|---|---|\n")
	row("From the start of `spanlb ui` to its first full page", "%.2f s", time.Since(began).Seconds())

	page, last := newTab(b, browser, ui), nth(services-1)
	for _, view := range [][2]string{
		{"/", nth(1).Name}, {"/?q=" + last.Name, last.Name}, {"/services/" + last.String(), "hetzner/fsn1"},
		{"/regions", "hetzner/fsn1"}, {"/regions/hetzner/fsn1", nth(1).Name}, {"/history", "rejoined"},
		{"/cost", last.Namespace},
	} {
		var times []time.Duration
		for i := range loads {
			// After a change the server cannot reuse what it worked out for the last load.
			run(page, chromedp.Navigate("about:blank"))
			must.OK(b, setHealthy(b.Context(), s, nth(0), i+1))
			must.OK(b, wait.Sleep(b.Context(), 100*time.Millisecond))
			times = append(times, page.timeLoad(view[0], view[1]))
		}
		timed("Loading `"+view[0]+"`", times)
	}

	page.open("/")
	usage := func() rig.Usage {
		u, err := rig.UsageOf(ui)
		must.OK(b, err)
		return u
	}
	before := usage()
	must.OK(b, wait.Sleep(b.Context(), idleTime))
	row("CPU while nothing changes", "%.1f%% of a core", 100*float64(usage().CPU-before.CPU)/float64(idleTime))

	timed("Showing a change", page.timeChanges(s, services-changes))

	ctx, stop := context.WithCancel(b.Context())
	defer stop()
	var churning errgroup.Group
	var written int
	began, before = time.Now(), usage()
	churning.Go(func() (err error) { written, err = churn(ctx, s); return err })
	times := page.timeChanges(s, services-2*changes)
	took, cpu := time.Since(began), usage().CPU-before.CPU
	stop()
	must.OK(b, churning.Wait())
	timed(fmt.Sprintf("The same, with %.0f other changes a second", float64(written)/took.Seconds()), times)
	row("CPU during those", "%.0f%% of a core", 100*float64(cpu)/float64(took))
	row("Peak memory", "%.0f MiB", usage().PeakMiB)
}

// painted resolves once the browser has drawn the page as it is now.
const painted = `new Promise(done => requestAnimationFrame(() => setTimeout(() => done(true))))`

// timeLoad measures a navigation until the page's script has run and its content is drawn.
func (b *tab) timeLoad(path, phrase string) time.Duration {
	began := time.Now()
	b.open(path)
	eval[bool](b, painted)
	took := time.Since(began)
	text, err := b.text("main")
	if must.OK(b.t, err); !strings.Contains(text, phrase) {
		b.t.Fatalf("%s has loaded without %q: %s", path, phrase, text)
	}
	return took
}

// timeChanges makes a region of some Services unhealthy, starting from the nth. Each is then
// sorted to the front of the fleet, which is open in the tab and does not show it before.
func (b *tab) timeChanges(s *sandbox.Sandbox, n int) (times []time.Duration) {
	b.withoutReload(func() {
		for i := range changes {
			key := nth(n + i)
			b.awaitNoText("main", key.Name)
			// Otherwise each change would come just after an update, at the same point of the page's cycle.
			must.OK(b.t, wait.Sleep(b.t.Context(), rand.N(time.Second)))
			began := time.Now()
			must.OK(b.t, setHealthy(b.t.Context(), s, key, 0))
			eval[bool](b, fmt.Sprintf(`new Promise(done => {
				const look = () => document.body.textContent.includes(%q) && (watcher.disconnect(), done());
				const watcher = new MutationObserver(look);
				watcher.observe(document, {childList: true, characterData: true, subtree: true});
				look();
			}).then(() => %s)`, key.Name, painted))
			times = append(times, time.Since(began))
		}
	})
	return times
}

// churn changes the number of healthy targets of one balancer after another, until ctx ends. It
// starts with those on the fleet's first page, so that the browser has something to draw.
func churn(ctx context.Context, s *sandbox.Sandbox) (written int, err error) {
	const among = services / 2
	pace := rate.NewLimiter(churnPerSecond, churnPerSecond/10)
	var writes errgroup.Group
	writes.SetLimit(churnPerSecond)
	for ; pace.Wait(ctx) == nil; written++ {
		key, healthy := nth(written%among), nodesPerRegion-1+written/among%2
		writes.Go(func() error { return setHealthy(context.WithoutCancel(ctx), s, key, healthy) })
	}
	return written, writes.Wait()
}

func setHealthy(ctx context.Context, s *sandbox.Sandbox, service client.ObjectKey, targets int) error {
	balancer := &v1alpha1.RegionalBalancer{ObjectMeta: build.Meta(service.Namespace, service.Name+".hetzner.fsn1")}
	patch := build.MergePatch(fmt.Sprintf(`{"status":{"healthyTargets":%d}}`, targets))
	return s.Client.Status().Patch(ctx, balancer, patch)
}
