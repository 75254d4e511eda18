package queue_test

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/spanlb/spanlb/orchestrator/internal/controller/queue"
)

// harness runs a queue's keys. A key that begins with "hang" blocks until it is released.
type harness struct {
	*queue.Queue[string]
	release chan struct{}
	mu      sync.Mutex
	ran     []string
}

func run(t *testing.T, workers int, test func(t *testing.T, h *harness)) {
	synctest.Test(t, func(t *testing.T) {
		ctx, stop := context.WithCancel(t.Context())
		h := &harness{release: make(chan struct{})}
		h.Queue = queue.New(ctx, workers, func(ctx context.Context, key string) time.Duration {
			h.mu.Lock()
			h.ran = append(h.ran, key)
			h.mu.Unlock()
			if strings.HasPrefix(key, "hang") {
				select {
				case <-h.release:
				case <-ctx.Done():
				}
			}
			if key == "again" {
				return time.Minute
			}
			return 0
		})
		test(t, h)
		stop()
		h.Wait()
	})
}

func (h *harness) settled() []string {
	synctest.Wait()
	h.mu.Lock()
	defer h.mu.Unlock()
	return slices.Clone(h.ran)
}

func TestHangingRegionsLeaveWorkers(t *testing.T) {
	run(t, 16, func(t *testing.T, h *harness) {
		for _, region := range []string{"a", "b", "c"} {
			for i := range 50 {
				h.Add(fmt.Sprint("hang", region, i), region, queue.Urgent)
			}
		}
		if n := len(h.settled()); n != 8+4+2 {
			t.Errorf("%d workers hang; want half of what was free for each region", n)
		}
		if h.Add("healthy", "d", queue.Routine); !slices.Contains(h.settled(), "healthy") {
			t.Error("the healthy region waits")
		}
	})
}

func TestUrgentWorkOvertakes(t *testing.T) {
	run(t, 2, func(t *testing.T, h *harness) {
		h.Add("hang", "a", queue.Normal)
		h.Add("routine", "a", queue.Routine)
		h.Add("promoted", "a", queue.Routine)
		h.Add("normal", "a", queue.Normal)
		h.Add("promoted", "a", queue.Urgent)
		close(h.release)
		if got, want := h.settled(), []string{"hang", "promoted", "normal", "routine"}; !slices.Equal(got, want) {
			t.Errorf("ran %q; want %q", got, want)
		}
	})
}

func TestOneRunPerKeyAtATime(t *testing.T) {
	run(t, 8, func(t *testing.T, h *harness) {
		for range 5 {
			h.Add("hang", "a", queue.Normal)
		}
		if n := len(h.settled()); n != 1 {
			t.Errorf("%d runs are under way; want 1", n)
		}
		if close(h.release); len(h.settled()) != 2 {
			t.Errorf("ran %q; want the later requests merged into one", h.settled())
		}
	})
}

func TestRunAgainLater(t *testing.T) {
	run(t, 8, func(t *testing.T, h *harness) {
		h.Add("again", "a", queue.Normal)
		time.Sleep(30 * time.Second)
		// An early run replaces the timer.
		h.Add("again", "a", queue.Normal)
		if time.Sleep(59 * time.Second); len(h.settled()) != 2 {
			t.Errorf("ran %q; want 2 runs", h.settled())
		}
		if time.Sleep(time.Second); len(h.settled()) != 3 {
			t.Errorf("ran %q; want 3 runs", h.settled())
		}
	})
}
