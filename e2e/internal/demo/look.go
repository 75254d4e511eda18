package demo

import (
	"context"
	"strings"
	"time"

	"github.com/spanlb/spanlb/e2e/internal/sandbox"
	"github.com/spanlb/spanlb/e2e/internal/wait"
)

// showHistory prints what was recorded of the move. Entries are written in batches, so it
// is best called a few seconds later.
func (t *tour) showHistory(ctx context.Context, moved time.Time) error {
	t.heading("What became of each region since the Pods were pinned: spanlb history %s", Name)
	var history string
	err := wait.For(ctx, func() (err error) {
		if history, err = t.Spanlb(ctx, "history", Name, "--since="+moved.Format(time.RFC3339)); err != nil {
			return wait.Abort(err)
		}
		deleted := strings.Count(history, " Deleted ")
		return wait.That(deleted >= len(Nodes())-1, "the history lacks a deleted balancer:\n%s", history)
	})
	if err != nil {
		return err
	}
	for line := range strings.Lines(history) {
		t.line("%s", strings.TrimSuffix(line, "\n"))
	}
	return nil
}

// showPage prints the page's address once it shows the tour's last Service.
func (t *tour) showPage(ctx context.Context, ui *sandbox.UI) error {
	err := wait.For(ctx, func() error {
		page, err := sandbox.Fetch(ctx, ui.URL)
		if err != nil {
			return err
		}
		return wait.That(strings.Contains(page, "/services/"+Namespace+"/"+shop), "%s does not list %s", ui.URL, shop)
	})
	if err == nil {
		t.heading("See the fleet, its history and its cost, for as long as the sandbox runs: %s", ui.URL)
	}
	return err
}
