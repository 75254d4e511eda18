package aws

import (
	"cmp"
	"fmt"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/spanlb/spanlb/e2e/internal/sim"
	awssim "github.com/spanlb/spanlb/e2e/internal/sim/aws"
	"github.com/spanlb/spanlb/providers"
	"github.com/spanlb/spanlb/regions"
)

func (w *world) tally() map[string]int {
	counts := map[string]int{}
	for _, operation := range w.operations() {
		counts[operation]++
	}
	return counts
}

// tenNodes has no backends, since no traffic flows on the test's clock.
func (w *world) tenNodes() (nodes []*regions.Node) {
	for i := range 10 {
		nodes = append(nodes, w.node(fmt.Sprint("node-", i), zoneA))
	}
	return nodes
}

func twoPorts(i int, nodes ...*regions.Node) *providers.Spec {
	spec := service(fmt.Sprint("web-", i), nodes...)
	spec.Ports[0].NodePort += int32(i)
	spec.Ports = append(spec.Ports, tcp(443, 31000+int32(i)))
	return spec
}

// list lists the region as a resync does, and returns the time of that listing.
func (w *world) list() time.Time {
	q := query(ireland)
	for q.Since = q.Since.Add(-time.Second); ; time.Sleep(time.Second) {
		_, err := w.driver.List(w.t.Context(), q)
		if err == nil || providers.AsError(err).Kind != providers.KindThrottled {
			must(0, err)(w.t)
			return q.Since
		}
	}
}

// resync makes one resync's call for each balancer, and returns the changes.
func (w *world) resync(specs ...*providers.Spec) (changes []string) {
	time.Sleep(time.Minute)
	since := w.list()
	for _, spec := range specs {
		routine := *spec
		routine.Since, routine.Routine = since, true
		time.Sleep(time.Second) // Keeps within the request budget.
		changes = append(changes, must(w.driver.Ensure(w.t.Context(), routine))(w.t).Changes...)
	}
	return changes
}

// publish calls the driver as the balancer loop does, resyncs included, until each balancer has an address and a
// healthy target. It returns when the last one got there.
func (w *world) publish(specs ...*providers.Spec) time.Time {
	w.list()
	var pending, all sync.WaitGroup
	done, resyncs := make(chan struct{}), make([]chan time.Time, len(specs))
	for i, spec := range specs {
		resyncs[i] = make(chan time.Time, 1)
		published := sync.OnceFunc(pending.Done)
		pending.Add(1)
		all.Go(func() {
			defer published()
			w.drive(spec, published, resyncs[i], done)
		})
	}
	all.Go(func() {
		for {
			select {
			case <-done:
				return
			case <-time.After(time.Minute):
			}
			since := w.list()
			for _, c := range resyncs {
				select {
				case <-c:
				default:
				}
				c <- since
			}
		}
	})
	pending.Wait()
	defer all.Wait()
	defer close(done)
	return time.Now()
}

func (w *world) drive(spec *providers.Spec, published func(), resyncs <-chan time.Time, done <-chan struct{}) {
	began, call := time.Now(), *spec
	for call.Since = began.Add(-time.Second); time.Since(began) < time.Hour; {
		calledAt := time.Now()
		out, err := w.driver.Ensure(w.t.Context(), call)
		spec.ID = cmp.Or(out.ID, spec.ID)
		call.ID = spec.ID
		wait := min(max(time.Since(began)/5, time.Second), 30*time.Second)
		switch e := providers.AsError(err); {
		case e == nil && out.Healthy > 0 && len(out.Addresses) > 0:
			published()
			for call.Since = (time.Time{}); !call.Since.After(calledAt); {
				select {
				case <-done:
					return
				case call.Since = <-resyncs:
				}
			}
			call.Routine, call.Published = true, true
			continue
		case e == nil:
		case e.Kind == providers.KindWorking || e.Kind == providers.KindThrottled && e.Cause == nil:
			wait = max(e.After, 20*time.Millisecond)
		default:
			w.t.Errorf("%s: %v (%v)", spec.Owner.Service, e, e.Cause)
			return
		}
		time.Sleep(wait)
		if call.Routine = call.Routine && providers.AsError(err) != nil &&
			providers.AsError(err).Kind == providers.KindThrottled; !call.Routine {
			call.Since = time.Now().Add(-max(time.Second, wait/2))
		}
	}
	w.t.Errorf("%s is not published after an hour", spec.Owner.Service)
}

func TestRequestsForANewBalancer(t *testing.T) {
	for seconds, most := range map[int]int{121: 45, 142: 50, 161: 55, 180: 60, 247: 90} {
		t.Run(fmt.Sprint(seconds, " s to provision"), func(t *testing.T) {
			onTheTestsClock(t, func(w *world) {
				delays := awssim.DefaultDelays()
				delays.Provision = time.Duration(seconds) * time.Second
				w.cloud.SetDelays(delays)
				spec := twoPorts(0, w.tenNodes()...)
				late := w.publish(spec).Sub(w.balancer(spec).Provisioned)
				w.t.Logf("%d requests, published %s after it was active: %v", len(w.Requests()), late, w.tally())
				if len(w.Requests()) > most {
					w.t.Errorf("%d requests, want at most %d", len(w.Requests()), most)
				}
				// The clock is the test's own, so this counts polls and round trips.
				if late > 5*time.Second+4*latency {
					w.t.Errorf("published %s after it was active, want one poll and three reads", late)
				}
			})
		})
	}
}

// A region takes 50 NLBs, so 200 are four times this.
func TestRequestsForFiftyBalancersAtOnce(t *testing.T) {
	onTheTestsClock(t, func(w *world) {
		nodes := w.tenNodes()
		var specs []*providers.Spec
		for i := range 50 {
			specs = append(specs, twoPorts(i, nodes...))
		}
		began := time.Now()
		took := w.publish(specs...).Sub(began)
		w.t.Logf("%d requests in %s: %v", len(w.Requests()), took, w.tally())
		if len(w.Requests()) > 5000/4 {
			w.t.Errorf("%d requests, want at most %d", len(w.Requests()), 5000/4)
		}
		equal(w.t, "balancers", len(w.cloud.Balancers()), 50)
	})
}

// AWS allows one create in five seconds, and counts those that it refuses.
func TestNoCreateIsSpentOnAGroupThatAWSDoesNotShowYet(t *testing.T) {
	onTheTestsClock(t, func(w *world) {
		w.cloud.SetDelays(awssim.Delays{Consistency: awssim.DefaultDelays().Consistency})
		node := w.node("a", zoneA)
		var specs []*providers.Spec
		for i := range 14 {
			specs = append(specs, twoPorts(i, node))
		}
		w.publish(specs...)
		// The last finds no other waiting, and tries at once.
		if creates := w.count("CreateLoadBalancer"); creates > len(specs)+2 {
			w.t.Errorf("%d requests to create %d balancers", creates, len(specs))
		}
	})
}

func TestRequestsOfResyncs(t *testing.T) {
	onTheTestsClock(t, func(w *world) {
		nodes := w.tenNodes()
		specs := []*providers.Spec{twoPorts(0, nodes...), twoPorts(1, nodes...), twoPorts(2, nodes...)}
		w.publish(specs...)
		var counts []int
		for range 8 {
			w.ResetRequests()
			equal(w.t, "changes", w.resync(specs...), nil)
			counts = append(counts, len(w.Requests()))
		}
		// Five listings, and the balancers' tags and interfaces, are shared. Each port's health is read every time. A
		// full read adds two kinds of tags, interfaces, listeners, and the attributes of the balancer and each port.
		quiet, full := 7+len(specs)*2, 7+len(specs)*9
		equal(w.t, "requests", counts, []int{quiet, quiet, quiet, full, quiet, quiet, quiet, full})
	})
}

// The calls may come before the first List has ended.
func TestCallsAfterARestartShareTheSearchByTags(t *testing.T) {
	onTheTestsClock(t, func(w *world) {
		node := w.node("a", zoneA)
		specs := []*providers.Spec{twoPorts(0, node), twoPorts(1, node), twoPorts(2, node), twoPorts(3, node)}
		w.publish(specs...)
		w.resync(specs...)
		w.account.Options = providers.Options{"request-rate-factor": "2"}
		w.restartWithFullBuckets()
		var all sync.WaitGroup
		for _, spec := range specs {
			all.Go(func() { w.settleWithinBudget(spec) })
		}
		all.Wait()
		equal(w.t, "reads of tags", w.count("DescribeTags"), 1+2*len(specs))
	})
}

func TestAChangedTargetTakesOneRoundOfReads(t *testing.T) {
	onTheTestsClock(t, func(w *world) {
		nodes := w.tenNodes()
		spec := twoPorts(0, nodes[0])
		w.publish(spec)
		w.resync(spec)
		w.ResetRequests()
		spec.Targets = nodes[:2]
		must(w.once(spec))(w.t)
		equal(w.t, "requests", w.tally(),
			map[string]int{"DescribeTags": 2, "DescribeTargetHealth": 2, "RegisterTargets": 2})
		times := each(w.Requests(), func(r sim.Request) time.Time { return r.Time })
		equal(w.t, "round trips", len(slices.CompactFunc(times, time.Time.Equal)), 3)
	})
}
