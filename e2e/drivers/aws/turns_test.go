package aws

import (
	"fmt"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/spanlb/spanlb/providers"
)

// Reading these balancers takes several times what AWS's bucket holds.
func TestBalancersTakeTurnsWhenRequestsAreShort(t *testing.T) {
	onTheTestsClock(t, takeTurns)
}

func takeTurns(w *world) {
	t := w.t
	a, b := w.node("a", zoneA), w.node("b", zoneA)
	const each = 8
	var specs []*providers.Spec
	for i := range int32(2*each + 1) {
		kind := []string{"resync", "first-look", "change"}[i/each]
		spec := service(fmt.Sprint(kind, i), a)
		spec.Ports[0].NodePort += i
		w.settleWithinBudget(spec)
		spec.Published, spec.Routine = true, kind == "resync"
		specs = append(specs, spec)
	}
	for _, spec := range specs {
		w.settleWithinBudget(spec)
	}
	w.restartWithFullBuckets()
	changed := specs[2*each]
	w.settleWithinBudget(changed) // Now the driver knows that it carries traffic.
	changed.Targets = append(changed.Targets, b)

	w.ResetRequests()
	var asked, done sync.WaitGroup
	finished := make(chan string, len(specs))
	// The least urgent ask first.
	for batch := range slices.Chunk(specs, each) {
		for _, spec := range batch {
			asked.Add(1)
			done.Go(func() {
				_, err := w.once(spec)
				if asked.Done(); err != nil {
					w.settleWithinBudget(spec)
				}
				finished <- spec.Owner.Service
			})
		}
		asked.Wait()
	}
	done.Wait()
	close(finished)
	var order []string
	for name := range finished {
		order = append(order, strings.TrimRight(name, "0123456789"))
	}
	// The first few resyncs find the bucket full, and need not wait.
	if slices.Index(order, "change") > each || slices.Contains(order[len(order)-2:], "first-look") {
		t.Errorf("they finished in the order %q; want the change early, and resyncs last", order)
	}
	var tagReads int
	for _, r := range w.Requests() {
		if r.Operation == "DescribeTags" {
			tagReads++
		}
	}
	if tagReads > 3*len(specs) {
		t.Errorf("tags were read %d times; want twice for each balancer, since few must begin again", tagReads)
	}
}
