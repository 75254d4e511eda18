package crash

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"sync"
	"testing"

	"github.com/spanlb/spanlb/e2e/internal/lab"
	"github.com/spanlb/spanlb/e2e/internal/must"
	"github.com/spanlb/spanlb/e2e/internal/sandbox"
)

func TestMain(m *testing.M) { sandbox.Main(m) }

const (
	// labsAtOnce is far above the number of cores, as a lab mostly waits.
	labsAtOnce = 64
	// rounds is how often a death is tried whose write did not come: timing
	// decides how some changes are split into writes.
	rounds = 4
)

type theatre struct {
	site  *lab.Site
	slots chan struct{}
}

func (th theatre) perform(ctx context.Context, s script, deaths map[int]death) (outcome, error) {
	th.slots <- struct{}{}
	defer func() { <-th.slots }()
	l, err := th.site.New(ctx)
	if err != nil {
		return outcome{}, err
	}
	defer l.Stop()
	return perform(ctx, l, s, deaths)
}

// A rehearsal with no death lists each script's writes, so a write that a driver
// gains is covered without an edit here.
func TestDeathAtEveryWrite(t *testing.T) {
	t.Parallel()
	th := theatre{lab.NewSite(t), make(chan struct{}, labsAtOnce)}
	var running sync.WaitGroup
	for _, s := range scripts() {
		running.Go(func() { t.Run(s.name, func(t *testing.T) { th.dieEverywhere(t, s) }) })
	}
	running.Wait()
}

// agenda holds the deaths still to come, by stage.
type agenda map[int][]death

func (th theatre) dieEverywhere(t *testing.T, s script) {
	rehearsal, err := th.perform(t.Context(), s, nil)
	must.OK(t, err)
	todo := agenda{}
	for i, stage := range s.stages {
		if len(rehearsal.writes[i]) == 0 {
			t.Fatalf("stage %s made no write", stage.name)
		}
		t.Logf("%s: %v", stage.name, rehearsal.writes[i])
		for _, w := range rehearsal.writes[i] {
			todo[i] = append(todo[i], death{write: w}, death{write: w, after: true})
			// Whatever is half built when its Service goes is the likeliest leak.
			if stage.name == "create" && s.name == w.provider || stage.name == "update" {
				todo[i] = append(todo[i], death{write: w, after: true, abandon: true})
			}
		}
	}
	planned := todo.all()
	for round := 0; round < rounds && len(todo) > 0 && !t.Failed(); round++ {
		todo = th.work(t, s, todo)
	}
	missed := todo.all()
	t.Logf("%d writes, %d of %d deaths; not reached: %v", len(slices.Concat(rehearsal.writes...)), len(planned)-len(missed), len(planned), todo)

	// Timing may fold a repeated write into another, but each operation must have had its deaths.
	for _, d := range missed {
		other := func(o death) bool { return o.operation != d.operation || o.after != d.after }
		if len(slices.DeleteFunc(slices.Clone(missed), other)) == len(slices.DeleteFunc(slices.Clone(planned), other)) {
			t.Errorf("the controller never came to die %v", d)
		}
	}
}

func (a agenda) all() []death { return slices.Concat(slices.Collect(maps.Values(a))...) }

// work plays every death on the agenda, and returns those that did not happen.
func (th theatre) work(t *testing.T, s script, todo agenda) agenda {
	var (
		running sync.WaitGroup
		mu      sync.Mutex
		missed  = agenda{}
	)
	for len(todo) > 0 {
		deaths := todo.take()
		running.Go(func() {
			o, err := th.perform(t.Context(), s, deaths)
			if err != nil {
				t.Error(fmt.Errorf("with deaths %v: %w", deaths, err))
				return
			}
			mu.Lock()
			defer mu.Unlock()
			for i, d := range deaths {
				if !o.died[i] {
					missed[i] = append(missed[i], d)
				}
			}
		})
	}
	running.Wait()
	return missed
}

// take fills one run with a death for each stage that it will reach.
func (a agenda) take() map[int]death {
	deaths := map[int]death{}
	for _, i := range slices.Sorted(maps.Keys(a)) {
		if deaths[i], a[i] = a[i][0], a[i][1:]; len(a[i]) == 0 {
			delete(a, i)
		}
		if deaths[i].abandon {
			break
		}
	}
	return deaths
}
