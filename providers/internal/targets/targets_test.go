package targets_test

import (
	"errors"
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"github.com/spanlb/spanlb/providers"
	"github.com/spanlb/spanlb/providers/internal/targets"
	"github.com/spanlb/spanlb/regions"
)

// nodes makes a node of each word. Its first letter is its zone, and x is no server.
func nodes(words string) (all []*regions.Node) {
	for _, name := range strings.Fields(words) {
		all = append(all, &regions.Node{Name: name, Zone: name[:1]})
	}
	return all
}

// cloud has a target for each word, healthy if it ends in +.
func cloud(words string, limit int) targets.Cloud[string] {
	c := targets.Cloud[string]{Current: map[string]bool{}, Limit: limit, Key: func(n *regions.Node) (string, error) {
		if n.Zone == "x" {
			return "", errors.New("no such server")
		}
		return n.Name, nil
	}}
	for _, word := range strings.Fields(words) {
		name, healthy := strings.CutSuffix(word, "+")
		c.Current[name] = healthy
	}
	return c
}

func steps(c targets.Choice[string]) string {
	var words []string
	for _, s := range c.Steps {
		words = append(words, map[bool]string{true: "+", false: "-"}[s.Add]+s.Key)
	}
	return strings.Join(words, " ")
}

func TestChoose(t *testing.T) {
	for _, c := range []struct {
		name, current, targets, standby, unplaced string
		published                                 bool
		mode                                      providers.Mode
		limit                                     int
		steps, warning                            string
		keptStandby, keptUnplaced                 int
	}{
		{name: "new before old, unhealthy first", current: "a1+ a2", targets: "b1 b2", steps: "+b1 +b2 -a2 -a1"},
		{name: "at the limit, one at a time", current: "a1+ a2+", targets: "b1 b2", limit: 2, steps: "-a1 +b1 -a2 +b2"},
		{
			name: "standby stays while none is healthy", current: "a1+ b1", targets: "b1", standby: "a1 a2",
			keptStandby: 1,
		},
		{name: "standby goes once one is", current: "a1+ b1+ b2", targets: "b1 b2", standby: "a1", steps: "-a1"},
		{
			name: "standby makes room, unhealthy first", current: "a1+ a2 a3+", targets: "b1", standby: "a1 a2 a3",
			limit: 3, steps: "-a2 +b1", keptStandby: 2,
		},
		{
			name: "unplaced stays, and is never added or named", current: "a1 b1+", targets: "b1", unplaced: "a1 a2 x1",
			keptUnplaced: 1,
		},
		{
			name: "published falls back", current: "a1", standby: "b1 b2", published: true, steps: "+b1 +b2 -a1",
			keptStandby: 2,
		},
		{name: "unpublished does not", current: "a1", standby: "b1", steps: "-a1"},
		{
			name: "published keeps what it has if no node matches", current: "a1", targets: "x1", published: true,
			warning: "skipped x1: no such server",
		},
		{name: "published with no node at all", current: "a1", published: true, steps: "-a1"},
		{name: "a node listed twice", targets: "a1 a1", standby: "a1", steps: "+a1"},
		{
			name: "closed", current: "a1+ a2", targets: "a1 x1", unplaced: "a2", published: true, mode: providers.Close,
			steps: "-a2 -a1",
		},
		{
			name: "zones get turns", current: "a1 a2 b1", targets: "a1 a2 a3 a4 b1 c1", limit: 4, steps: "+c1",
			warning: "takes 4 targets and 6 nodes",
		},
		{
			name: "many skipped", targets: "x0 x1 x2 x3 x4 x5 x6 x7 x8 x9 xa xb",
			warning: "x9 and 2 more: no such server",
		},
	} {
		t.Run(c.name, func(t *testing.T) {
			got := targets.Choose(providers.Spec{
				Mode: c.mode, Targets: nodes(c.targets), Standby: nodes(c.standby), Unplaced: nodes(c.unplaced),
				Published: c.published,
			}, cloud(c.current, c.limit))
			if steps(got) != c.steps || got.Standby != c.keptStandby || got.Unplaced != c.keptUnplaced {
				t.Errorf("steps %q, %d standby, %d unplaced; want %q, %d, %d",
					steps(got), got.Standby, got.Unplaced, c.steps, c.keptStandby, c.keptUnplaced)
			}
			if (c.warning == "") != (len(got.Warnings) == 0) || !strings.Contains(fmt.Sprint(got.Warnings), c.warning) {
				t.Errorf("warnings %v, want %q", got.Warnings, c.warning)
			}
		})
	}
}

// A driver whose writes are serial chooses again after each step.
func TestStepByStepSettlesWithinTheLimit(t *testing.T) {
	for seed := range uint64(3000) {
		r := rand.New(rand.NewPCG(seed, 0))
		spec, c := providers.Spec{Published: r.IntN(2) == 0}, cloud("", 1+r.IntN(8))
		for i := range r.IntN(16) {
			n := nodes(fmt.Sprintf("%c%d", "abc"[r.IntN(3)], i))[0]
			list := []*[]*regions.Node{
				&spec.Targets, &spec.Targets, &spec.Standby, &spec.Unplaced, new([]*regions.Node),
			}[r.IntN(5)]
			*list = append(*list, n)
			if r.IntN(2) == 0 && len(c.Current) < c.Limit {
				c.Current[n.Name] = r.IntN(2) == 0
			}
		}
		first := targets.Choose(spec, c)
		shuffled := spec
		shuffled.Targets = slices.Clone(spec.Targets)
		slices.Reverse(shuffled.Targets)
		if other := targets.Choose(shuffled, c); steps(other) != steps(first) {
			t.Fatalf("seed %d: the order of nodes matters: %q and %q", seed, steps(first), steps(other))
		}
		all := c
		all.Current = maps.Clone(c.Current)
		for _, s := range first.Steps {
			apply(all, s)
		}
		if again := targets.Choose(spec, all); len(again.Steps) > 0 {
			t.Fatalf("seed %d: %q is followed by %q", seed, steps(first), steps(again))
		}
		for n := 0; ; n++ {
			next := targets.Choose(spec, c).Steps
			if len(next) == 0 {
				break
			}
			if apply(c, next[0]); n >= len(first.Steps) || len(c.Current) > c.Limit {
				t.Fatalf("seed %d: step %d of %q leaves %d targets under a limit of %d",
					seed, n+1, steps(first), len(c.Current), c.Limit)
			}
		}
	}
}

func apply(c targets.Cloud[string], s targets.Step[string]) {
	if delete(c.Current, s.Key); s.Add {
		c.Current[s.Key] = false
	}
}
