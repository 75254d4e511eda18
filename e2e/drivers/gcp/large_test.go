package gcp_test

import (
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/spanlb/spanlb/e2e/internal/sim"
	cloud "github.com/spanlb/spanlb/e2e/internal/sim/gcp"
	"github.com/spanlb/spanlb/providers"
)

// newLargeRig has one balancer, and a driver that takes its account for a large one. That driver has listed everything.
func newLargeRig(t *testing.T) (*rig, *providers.Spec) {
	r := newRig(t)
	r.addNode("node-b", "b")
	s := r.spec("web")
	s.Targets = r.nodes[:1]
	r.ensure(s)
	for i := range 100 {
		closed := r.spec(fmt.Sprint("closed-", i))
		closed.Mode, closed.Since = providers.Close, s.Since
		_, err := r.driver.Ensure(t.Context(), *closed)
		r.must(err)
	}
	r.ResetRequests()
	return r, s
}

func (r *rig) listed() bool {
	return slices.ContainsFunc(r.Requests(), func(q sim.Request) bool { return q.Operation == "forwardingRules.list" })
}

func TestALargeAccountFindsNewAndDeletedVMs(t *testing.T) {
	r, s := newLargeRig(t)
	r.cloud.RemoveServer("node-b")
	s.Targets = r.nodes
	out, err := r.try(s)
	r.must(err)
	r.want("the warnings", reasons(out.Warnings), []string{providers.ReasonNodeSkipped})

	s.Targets = append(r.nodes[:1:1], r.addNode("node-c", "b"))
	_, err = r.try(s)
	r.must(err)
	r.want("the targets", r.targets(s), []string{"node-a", "node-c"})
	r.want("whether the parts were listed", r.listed(), false)
}

func TestALargeAccountChecksTheOwnerBeforeAWrite(t *testing.T) {
	r, s := newLargeRig(t)
	r.cloud.Edit(func(state *cloud.State) { state.BackendServices[0].Description = "mine now" })
	s.Targets = r.nodes
	_, err := r.try(s)
	wantRefusal(t, err, providers.ReasonNotOwned, "")
	r.want("the writes", r.Writes(), []sim.Request(nil))
}

func TestWhatALargeAccountStillListsFor(t *testing.T) {
	r, s := newLargeRig(t)
	for name, change := range map[string]func(*providers.Spec){
		"a resync":    func(s *providers.Spec) { s.Routine = true },
		"reopening":   func(s *providers.Spec) { s.KeepClosed = true },
		"an adoption": func(s *providers.Spec) { s.Adopt = []string{"other"} },
	} {
		spec := *s
		change(&spec)
		r.ResetRequests()
		_, err := r.once(&spec)
		r.must(err)
		r.want("whether "+name+" lists", r.listed(), true)
	}
	r.ResetRequests()
	s.Since = time.Now()
	_ = r.driver.Delete(t.Context(), *s) // It only begins.
	r.want("whether a delete lists", r.listed(), true)
}
