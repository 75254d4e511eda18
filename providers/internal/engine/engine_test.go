package engine_test

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/spanlb/spanlb/providers"
	"github.com/spanlb/spanlb/providers/internal/engine"
)

const createLag = 10 * time.Second

type balancer engine.Resource

func (b balancer) Resource() engine.Resource { return engine.Resource(b) }

// cloud is an account whose every write takes a second, and which logs those writes.
type cloud struct {
	*engine.Engine[balancer, int]
	// createErr is what a create returns, and hidden makes the lookups find nothing.
	createErr error
	hidden    bool
	steps     func(*operation) []engine.Step

	mu        sync.Mutex
	balancers []balancer
	writes    []string
	// since is the Since of the last lookup by tags.
	since time.Time
}

func run(t *testing.T, readsLag bool, test func(*testing.T, *cloud)) {
	synctest.Test(t, func(t *testing.T) {
		c := &cloud{steps: func(*operation) []engine.Step { return nil }}
		start := func(call *engine.Call[int]) (engine.Operation[balancer], error) {
			return &operation{Call: call, cloud: c}, nil
		}
		c.Engine = engine.New(engine.Config{CreateLag: createLag, ReadsLag: readsLag}, start)
		test(t, c)
	})
}

// write logs a write, and replaces the balancer with b's id by the given ones.
func (c *cloud) write(verb string, b balancer, with ...balancer) {
	time.Sleep(time.Second)
	c.mu.Lock()
	defer c.mu.Unlock()
	c.writes = append(c.writes, verb+" "+b.ID)
	c.balancers = append(slices.DeleteFunc(c.balancers, func(o balancer) bool { return o.ID == b.ID }), with...)
}

func (c *cloud) lookUp(match func(balancer) bool) ([]balancer, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	return slices.DeleteFunc(slices.Clone(c.balancers), func(b balancer) bool { return c.hidden || !match(b) }), nil
}

type operation struct {
	*engine.Call[int]
	*cloud
	lb balancer
}

func (op *operation) ByID(_ context.Context, id string) ([]balancer, error) {
	return op.lookUp(func(b balancer) bool { return b.ID == id })
}

func (op *operation) ByOwner(context.Context) ([]balancer, error) {
	op.mu.Lock()
	op.since = op.Spec.Since
	op.mu.Unlock()
	return op.lookUp(func(balancer) bool { return true })
}

func (op *operation) ByName(_ context.Context, name string) ([]balancer, error) {
	return op.lookUp(func(b balancer) bool { return b.ID == name || b.Name == name })
}

func (op *operation) Use(b balancer) { op.lb = b }

func (op *operation) Adopt(_ context.Context, b balancer) error {
	op.lb, op.lb.Tags = b, op.Spec.Owner.Tags()
	op.write("adopt", op.lb, op.lb)
	return nil
}

func (op *operation) Create(context.Context) error {
	if op.RecordCreate(engine.TheBalancer, op.createErr); op.createErr != nil {
		return op.createErr
	}
	op.lb = owned("new", op.Spec.Owner)
	op.write("create", op.lb, op.lb)
	return nil
}

func (op *operation) Steps() []engine.Step { return op.steps(op) }

func (op *operation) Report(error) providers.Outcome {
	return providers.Outcome{Balancer: op.lb.Resource().Describe()}
}

func (op *operation) Remove(context.Context) error {
	op.write("delete", op.lb)
	return nil
}

func (op *operation) StillExists(_ context.Context, id string) (bool, error) {
	return slices.ContainsFunc(op.balancers, func(b balancer) bool { return b.ID == id }), nil
}

func (op *operation) RemoveParts(context.Context) error {
	op.write("delete", balancer{ID: "parts"})
	return nil
}

var web = providers.Owner{Cluster: "c", Namespace: "shop", Service: "web", Region: "north", Generation: 2, Install: "a"}

func webWith(edit func(*providers.Owner)) providers.Owner {
	o := web
	edit(&o)
	return o
}

var (
	otherService = webWith(func(o *providers.Owner) { o.Service = "api" })
	otherInstall = webWith(func(o *providers.Owner) { o.Install = "b" })
	predecessor  = webWith(func(o *providers.Owner) { o.Generation = 1 })
)

func owned(id string, o providers.Owner) balancer {
	return balancer{ID: id, Region: o.Region, Tags: o.Tags()}
}

func foreign(id, name, region string) balancer { return balancer{ID: id, Name: name, Region: region} }

// want compares the writes since the last check and the error's reason, written as "create new; Working".
func (c *cloud) want(t *testing.T, err error, want string) {
	t.Helper()
	if err != nil {
		c.writes = append(c.writes, providers.AsError(err).Reason)
	}
	if got := strings.Join(c.writes, "; "); got != want {
		t.Errorf("got %q, want %q (error: %v)", got, want, err)
	}
	c.writes = nil
}

func (c *cloud) ensure(t *testing.T, spec providers.Spec) error {
	_, err := c.Ensure(t.Context(), spec)
	return err
}

func TestWhichBalancerACallWorksOn(t *testing.T) {
	a, b, south := foreign("1", "a", "north"), foreign("2", "b", "north"), foreign("3", "c", "south")
	type spec = providers.Spec
	type all = []balancer
	const parts, refused = "delete parts", "AdoptionFailed"
	adopting := func(names ...string) spec { return spec{Adopt: names} }
	for name, c := range map[string]struct {
		have           all
		spec           spec
		ensure, delete string
	}{
		"none":             {nil, spec{}, "create new", parts},
		"found by tags":    {all{a, owned("5", web)}, spec{}, "", "delete 5; delete parts"},
		"gone":             {nil, spec{ID: "5"}, "create new", parts},
		"a later one":      {all{owned("6", web)}, spec{ID: "5"}, "", "Replaced"},
		"the id first":     {all{owned("6", web), owned("5", web)}, spec{ID: "5"}, "", "delete 5; delete parts"},
		"tags removed":     {all{a}, spec{ID: "1"}, "NotOwned", parts},
		"and a duplicate":  {all{a, owned("6", web)}, spec{ID: "1"}, "NotOwned", "Replaced"},
		"another Service":  {all{owned("5", otherService)}, spec{ID: "5"}, "NotOwned", parts},
		"another install":  {all{owned("5", otherInstall)}, spec{}, "OtherInstall", "OtherInstall"},
		"close":            {all{a}, spec{Mode: providers.Close, Adopt: []string{"a"}}, "", parts},
		"unknown mode":     {all{a}, spec{Mode: 7, Adopt: []string{"a"}}, "", parts},
		"preserve nothing": {nil, spec{Mode: providers.Preserve}, parts, parts},

		"adopt":             {all{a, south}, adopting("c", "no", "a", "1"), "adopt 1", parts},
		"adopt again":       {all{a}, spec{ID: "1", Adopt: []string{"a"}}, "adopt 1", parts},
		"adopt a second":    {all{a, b}, spec{ID: "1", Adopt: []string{"b"}}, "NotOwned", parts},
		"adopt two":         {all{a, b}, adopting("a", "b"), refused, parts},
		"adopt nothing":     {nil, adopting("a"), refused, parts},
		"adopt an owned":    {all{owned("5", otherService)}, adopting("5"), "NotOwned", parts},
		"replace adopted":   {all{owned("5", predecessor)}, adopting("5"), "create new", parts},
		"adopt elsewhere":   {all{south}, spec{Adopt: []string{"c"}, Regions: []string{"south"}}, "create new", parts},
		"adopt nowhere":     {all{south}, spec{Adopt: []string{"c"}, Regions: []string{"north"}}, refused, parts},
		"adopt by one name": {all{a, foreign("4", "a", "south")}, adopting("a"), refused, parts},
	} {
		c.spec.Owner = web
		t.Run(name, func(t *testing.T) {
			run(t, false, func(t *testing.T, cloud *cloud) {
				cloud.balancers = slices.Clone(c.have)
				cloud.want(t, cloud.ensure(t, c.spec), c.ensure)
				cloud.balancers = slices.Clone(c.have)
				cloud.want(t, cloud.Delete(t.Context(), c.spec), c.delete)
			})
		})
	}
}

func TestAnUnknownModeIsClose(t *testing.T) {
	run(t, false, func(t *testing.T, c *cloud) {
		var mode providers.Mode
		c.balancers, c.steps = []balancer{owned("5", web)}, func(op *operation) []engine.Step {
			mode = op.Spec.Mode
			return nil
		}
		if c.want(t, c.ensure(t, providers.Spec{Owner: web, Mode: 7}), ""); mode != providers.Close {
			t.Errorf("the driver got mode %d", mode)
		}
	})
}

func TestALostCreateHoldsUpAllButAnotherCreate(t *testing.T) {
	run(t, false, func(t *testing.T, c *cloud) {
		spec := providers.Spec{Owner: web}
		c.createErr = providers.Retry(nil, "no reply")
		for range 2 {
			c.want(t, c.ensure(t, spec), "CloudError")
		}
		time.Sleep(createLag - time.Second)
		for _, spec.Mode = range []providers.Mode{providers.Close, providers.Preserve} {
			c.want(t, c.ensure(t, spec), "Working")
		}
		c.want(t, c.Delete(t.Context(), spec), "Working")
		time.Sleep(time.Second)
		waitEnded := time.Now()
		if c.want(t, c.Delete(t.Context(), spec), "delete parts"); c.since.Before(waitEnded) {
			t.Errorf("the last Delete accepted a listing from %s", c.since)
		}
	})
}

func TestARefusedCreateHoldsUpNothing(t *testing.T) {
	run(t, false, func(t *testing.T, c *cloud) {
		c.createErr = providers.Throttled(time.Second)
		c.want(t, c.ensure(t, providers.Spec{Owner: web}), "Throttled")
		c.want(t, c.Delete(t.Context(), providers.Spec{Owner: web}), "delete parts")
	})
}

func TestALostCreateOfAPartHoldsUpTheDelete(t *testing.T) {
	run(t, false, func(t *testing.T, c *cloud) {
		c.steps = func(op *operation) []engine.Step {
			op.RecordCreate("firewall", providers.Retry(nil, "no reply"))
			return nil
		}
		c.want(t, c.ensure(t, providers.Spec{Owner: web}), "create new")
		c.want(t, c.Delete(t.Context(), providers.Spec{Owner: web}), "delete new; delete parts; Working")
		time.Sleep(createLag)
		if c.want(t, c.Delete(t.Context(), providers.Spec{Owner: web}), "delete parts"); c.Balancers() != 0 {
			t.Errorf("the engine still remembers %d balancers", c.Balancers())
		}
	})
}

func TestABalancerThatReadsMissIsNeitherCreatedAgainNorGone(t *testing.T) {
	run(t, true, func(t *testing.T, c *cloud) {
		c.hidden = true
		c.want(t, c.ensure(t, providers.Spec{Owner: web}), "create new")
		c.want(t, c.ensure(t, providers.Spec{Owner: web}), "Working")
		time.Sleep(createLag)
		c.want(t, c.Delete(t.Context(), providers.Spec{Owner: web, ID: "new"}), "Working")
	})
}

func TestErrorsOfSteps(t *testing.T) {
	first, second := providers.NeedsUser("First", "x"), providers.NeedsUser("Second", "x")
	for want, results := range map[string][]error{
		"step 0; step 1; step 2; First": {first, second, nil},
		"step 0; step 1; CloudError":    {first, providers.Retry(nil, "x"), nil},
		"step 0; step 1; First":         {first, engine.ErrDone, nil},
		"step 0":                        {engine.ErrDone, nil},

		"step 0; step 0; step 0; step 0; Working": {engine.ErrChanged, nil},
	} {
		run(t, false, func(t *testing.T, c *cloud) {
			c.balancers, c.steps = []balancer{owned("5", web)}, func(op *operation) (steps []engine.Step) {
				for i, err := range results {
					steps = append(steps, op.Deferring(func(context.Context) error {
						c.write("step", balancer{ID: fmt.Sprint(i)})
						return err
					}))
				}
				return steps
			}
			c.want(t, c.ensure(t, providers.Spec{Owner: web}), want)
		})
	}
}

func TestAnErrorThatNeedsTheUserReplacesADeferredWait(t *testing.T) {
	run(t, false, func(t *testing.T, c *cloud) {
		c.steps = func(op *operation) []engine.Step {
			op.Defer(providers.Working(time.Second, "x"))
			op.Defer(providers.NeedsUser("First", "x"))
			return nil
		}
		c.want(t, c.ensure(t, providers.Spec{Owner: web}), "create new; First")
	})
}

func TestCallsTakeTurnsOnOneResource(t *testing.T) {
	adopt := []string{"a"}
	for want, second := range map[string]providers.Spec{
		"adopt 1":           {Owner: web, Adopt: adopt},
		"adopt 1; NotOwned": {Owner: otherService, Adopt: adopt},
	} {
		run(t, false, func(t *testing.T, c *cloud) {
			c.balancers = []balancer{foreign("1", "a", "north")}
			var first sync.WaitGroup
			first.Go(func() { _ = c.ensure(t, providers.Spec{Owner: web, Adopt: adopt}) })
			synctest.Wait()
			err := c.ensure(t, second)
			first.Wait()
			c.want(t, err, want)
		})
	}
}

func TestACallWaitsOnlyForItsOwnBalancerAndNoLongerThanItsContext(t *testing.T) {
	run(t, false, func(t *testing.T, c *cloud) {
		var first sync.WaitGroup
		first.Go(func() { _ = c.ensure(t, providers.Spec{Owner: web}) })
		synctest.Wait()
		ctx, cancel := context.WithTimeout(t.Context(), time.Millisecond)
		defer cancel()
		if _, err := c.Ensure(ctx, providers.Spec{Owner: otherService, Mode: providers.Close}); err != nil {
			t.Errorf("another balancer's call gives %v", err)
		}
		err := c.Delete(ctx, providers.Spec{Owner: web})
		first.Wait()
		c.want(t, err, "create new; CloudError")
	})
}
