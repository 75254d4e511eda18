package hetzner_test

import (
	"context"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/spanlb/spanlb/e2e/internal/conformance"
	simulator "github.com/spanlb/spanlb/e2e/internal/sim/hetzner"
	"github.com/spanlb/spanlb/providers"
)

// These tests check the conformance suite itself, which needs a real driver to run against.

func cases(names ...string) []conformance.Case {
	return slices.DeleteFunc(conformance.Cases(), func(c conformance.Case) bool {
		return !slices.Contains(names, c.Name)
	})
}

// bare strips a harness down to what a real account offers.
func bare(h conformance.Harness) conformance.Harness {
	return conformance.Harness{
		Provider: h.Provider, Account: h.Account, Region: h.Region, Nodes: h.Nodes, MaxWait: h.MaxWait,
	}
}

func TestSuiteRunsOnABareAccount(t *testing.T) {
	t.Parallel()
	h, cloud := harness(t, simulator.Options{})
	if _, err := h.Foreign("production"); err != nil {
		t.Fatal(err)
	}
	lacks := map[string]string{}
	passed := conformance.Run(t.Context(), bare(h),
		cases("contract/restart", "crashes/create-after-then-collect", "faults/hang"), func(r conformance.Result) {
			if lacks[r.Name] = r.Lacks; len(r.Failures) > 0 {
				t.Error(r)
			}
		})
	if !passed || len(lacks) != 3 || lacks["contract/restart"] != "" || lacks["faults/hang"] != "World" {
		t.Errorf("passed is %t, and the cases lack %q", passed, lacks)
	}
	if left := cloud.Balancers(); len(left) != 1 || left[0].Name != "production" {
		t.Errorf("the account is left with %+v", left)
	}
}

// flawed is the real provider with some calls altered.
type flawed struct {
	providers.Provider
	providers.Driver
	before func(*providers.Spec)
	after  func(error) error
}

func (f flawed) Open(account providers.Account) (_ providers.Driver, err error) {
	f.Driver, err = f.Provider.Open(account)
	return f, err
}

func (f flawed) Ensure(ctx context.Context, spec providers.Spec) (providers.Outcome, error) {
	if f.before != nil {
		f.before(&spec)
	}
	return f.Driver.Ensure(ctx, spec)
}

func (f flawed) Delete(ctx context.Context, spec providers.Spec) error {
	err := f.Driver.Delete(ctx, spec)
	if f.after != nil && spec.Ports != nil { // The suite's own clean-up has no ports.
		return f.after(err)
	}
	return err
}

func TestSuiteCleansUpWhenInterrupted(t *testing.T) {
	t.Parallel()
	h, cloud := harness(t, simulator.Options{})
	ctx, interrupt := context.WithCancel(t.Context())
	defer interrupt()
	h.Provider = flawed{Provider: h.Provider, before: func(spec *providers.Spec) {
		if spec.ID != "" {
			interrupt()
		}
	}}
	if conformance.Run(ctx, bare(h), cases("contract/ports"), func(conformance.Result) {}) ||
		len(h.World.Writes()) == 0 || len(cloud.Balancers()) > 0 {
		t.Errorf("after %d writes the run passed, or left %+v", len(h.World.Writes()), cloud.Balancers())
	}
}

func TestSuiteCatchesFlaws(t *testing.T) {
	t.Parallel()
	before := func(f func(*providers.Spec)) flawed { return flawed{before: f} }
	var wg sync.WaitGroup
	for name, flaw := range map[string]flawed{
		"targets/standby":         before(func(s *providers.Spec) { s.Standby = nil }),
		"targets/unplaced":        before(func(s *providers.Spec) { s.Unplaced = nil }),
		"targets/published":       before(func(s *providers.Spec) { s.Published = false }),
		"contract/preserve":       before(func(s *providers.Spec) { s.Mode = min(s.Mode, providers.Close) }),
		"adoption/not-found":      before(func(s *providers.Spec) { s.Adopt = nil }),
		"addresses/kept":          before(func(s *providers.Spec) { s.Reserved = nil }),
		"ownership/same-name":     before(func(s *providers.Spec) { s.Adopt = []string{s.Owner.Name("")} }),
		"ownership/other-install": before(func(s *providers.Spec) { s.Owner.Inherits = "first-install" }),
		"faults/action-hangs":     {after: func(error) error { return nil }},
	} {
		h, _ := harness(t, simulator.Options{})
		flaw.Provider = h.Provider
		h.Provider, h.Patience = flaw, 30*time.Second
		wg.Go(func() {
			if result := cases(name)[0].Run(t.Context(), h); len(result.Failures) == 0 {
				t.Errorf("%s passes a driver that breaks it", name)
			}
		})
	}
	wg.Wait()
}
