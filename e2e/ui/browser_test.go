//go:build e2e

package ui

import (
	"context"
	"fmt"
	"strings"
	"sync"
	"testing"

	"github.com/chromedp/cdproto/emulation"
	"github.com/chromedp/cdproto/log"
	"github.com/chromedp/cdproto/network"
	"github.com/chromedp/cdproto/page"
	"github.com/chromedp/cdproto/runtime"
	"github.com/chromedp/chromedp"

	"github.com/spanlb/spanlb/e2e/internal/must"
	"github.com/spanlb/spanlb/e2e/internal/sandbox"
	"github.com/spanlb/spanlb/e2e/internal/wait"
)

func TestMain(m *testing.M) { sandbox.MainIsolated(m) }

// Widths of a window, in CSS pixels.
const (
	desktop = 1280
	phone   = 375
)

// startBrowser runs Chromium until the test ends. Tabs are opened from the returned context.
func startBrowser(t testing.TB) context.Context {
	t.Helper()
	options := append(chromedp.DefaultExecAllocatorOptions[:],
		chromedp.ExecPath(must.Program(t, "chromium", "install the package chromium")),
		chromedp.Env("HOME="+t.TempDir()), chromedp.StartTimeout(wait.Default.Timeout), chromedp.DisableGPU,
		chromedp.Flag("disable-component-update", true), chromedp.Flag("disable-quic", true),
		chromedp.Flag("no-proxy-server", true),
		// Chromium looks up its maker's hosts at every start.
		chromedp.Flag("host-resolver-rules", "MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"))
	allocator, stop := chromedp.NewExecAllocator(context.Background(), options...)
	t.Cleanup(stop)
	browser, closeBrowser := chromedp.NewContext(allocator)
	t.Cleanup(closeBrowser)
	must.OK(t, chromedp.Do(browser))
	return browser
}

// tab shows the pages of one `spanlb ui`. Its test fails if a page logs an error, throws, opens
// a dialog, breaks its content security policy or sends a request to another origin.
type tab struct {
	t      testing.TB
	ctx    context.Context
	origin string

	mu         sync.Mutex
	complaints []string
	// documents counts the documents that were loaded, so a reload raises it.
	documents int
	// failuresExpected excuses requests that fail or get an error status.
	failuresExpected bool
}

func newTab(t testing.TB, browser context.Context, ui *sandbox.UI) *tab {
	t.Helper()
	b := &tab{t: t, origin: ui.URL}
	var closeTab func()
	b.ctx, closeTab = chromedp.NewContext(browser, chromedp.WithListener(b.record))
	t.Cleanup(func() {
		closeTab()
		b.mu.Lock()
		defer b.mu.Unlock()
		for _, complaint := range b.complaints {
			t.Error("the browser reports", complaint)
		}
	})
	// The tab lives as long as the context of its first call, so this one has no deadline.
	must.OK(t, chromedp.Do(b.ctx))
	b.emulate(desktop, "light")
	return b
}

func (b *tab) record(event any) {
	b.mu.Lock()
	defer b.mu.Unlock()
	complain := func(format string, args ...any) { b.complaints = append(b.complaints, fmt.Sprintf(format, args...)) }
	switch e := event.(type) {
	case *page.EventFrameNavigated:
		b.documents++
	case *page.EventJavascriptDialogOpening:
		complain("a dialog: %s", e.Message)
	case *runtime.EventExceptionThrown:
		complain("an exception: %v", &chromedp.ExceptionError{ExceptionDetails: e.ExceptionDetails})
	case *runtime.EventConsoleAPICalled:
		if e.Type == "error" {
			complain("a call of console.error in %s", e.StackTrace.CallFrames[0].URL)
		}
	case *log.EventEntryAdded:
		// The browser's own log has the violations of the content security policy.
		if e.Entry.Level == "error" && (e.Entry.Source != "network" || !b.failuresExpected) {
			complain("%s: %s %s", e.Entry.Source, e.Entry.Text, e.Entry.URL)
		}
	case *network.EventRequestWillBeSent:
		if url := e.Request.URL; !strings.HasPrefix(url, b.origin+"/") && !strings.HasPrefix(url, "data:") {
			complain("a request to %s", url)
		}
	}
}

func (b *tab) expectFailures() {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.failuresExpected = true
}

// withoutReload fails the test if the tab loads a document during steps.
func (b *tab) withoutReload(steps func()) {
	b.t.Helper()
	documents := func() int {
		b.mu.Lock()
		defer b.mu.Unlock()
		return b.documents
	}
	before := documents()
	steps()
	if after := documents(); before == 0 || after != before {
		b.t.Fatalf("the tab had loaded %d documents, and now has loaded %d", before, after)
	}
}

func try[T any](b *tab, action chromedp.Action[T]) (T, error) {
	ctx, cancel := context.WithTimeout(b.ctx, wait.Default.Timeout)
	defer cancel()
	return chromedp.Run(ctx, action)
}

func run[T any](b *tab, action chromedp.Action[T]) T {
	b.t.Helper()
	result, err := try(b, action)
	must.OK(b.t, err)
	return result
}

// eval returns the value of a JavaScript expression, or what its promise resolves to.
func eval[T any](b *tab, expression string) T {
	b.t.Helper()
	return run(b, chromedp.Evaluate[T](expression, chromedp.EvalAwaitPromise))
}

func (b *tab) open(path string) {
	b.t.Helper()
	run(b, chromedp.Navigate(b.origin+path))
}

// press types keys into whatever has the focus.
func (b *tab) press(keys string) {
	b.t.Helper()
	run(b, chromedp.KeyEvent(keys))
}

// emulate sets the window's width, and the colour scheme that the user prefers.
func (b *tab) emulate(width int64, scheme string) {
	b.t.Helper()
	run(b, chromedp.EmulateViewport(width, 800))
	_, err := chromedp.Call(b.ctx, emulation.SetEmulatedMedia, emulation.SetEmulatedMediaParams{
		Features: []*emulation.MediaFeature{{Name: "prefers-color-scheme", Value: scheme}},
	})
	must.OK(b.t, err)
}

// text returns what a user sees of the elements that match a CSS selector. Runs of white space count as one space.
func (b *tab) text(selector string) (string, error) {
	text, err := try(b, chromedp.Evaluate[string](fmt.Sprintf(`[...document.querySelectorAll(%q)]
		.filter(e => e.checkVisibility()).map(e => e.innerText).join(" ")`, selector)))
	return strings.Join(strings.Fields(text), " "), err
}

// awaitText waits until the matching elements show all the phrases.
func (b *tab) awaitText(selector string, phrases ...string) {
	b.t.Helper()
	b.await(selector, true, phrases)
}

// awaitNoText waits until the matching elements show something, but none of the phrases.
func (b *tab) awaitNoText(selector string, phrases ...string) {
	b.t.Helper()
	b.await(selector, false, phrases)
}

func (b *tab) await(selector string, shown bool, phrases []string) {
	b.t.Helper()
	wait.Eventually(b.t, func() error {
		text, err := b.text(selector)
		if err != nil {
			return err
		}
		for _, phrase := range phrases {
			if text == "" || strings.Contains(text, phrase) != shown {
				return fmt.Errorf("want %q shown: %t, but %s shows %q", phrase, shown, selector, text)
			}
		}
		return nil
	})
}
