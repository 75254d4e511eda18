package probe

import (
	"context"
	"errors"
	"math/rand/v2"
	"net/netip"
	"slices"
	"strconv"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/go-logr/logr"
	"sigs.k8s.io/controller-runtime/pkg/log"
)

// A fate is what a probe of an address meets.
type fate func(context.Context) error

func alive(context.Context) error      { time.Sleep(resetWithin); return nil }
func refusing(context.Context) error   { return errors.New("refused") }
func silent(ctx context.Context) error { <-ctx.Done(); return ctx.Err() }

// fleet is a running Prober on synctest's clock. An address's port is its number, and its name is the same.
type fleet struct {
	*Prober
	t *testing.T

	mu sync.Mutex
	// The counts begin at the last call of become.
	fateOf         func(Target) fate
	starts         []time.Time
	probes         map[uint16]int
	verdicts       int
	open, mostOpen int
}

var fiveRegions = []int{4000, 4000, 4000, 4000, 4000}

// withFleet runs a test on regions of the given sizes, named "0", "1" and so on, once all are known to be up.
func withFleet(t *testing.T, sizes []int, test func(*fleet)) {
	t.Parallel()
	synctest.Test(t, func(t *testing.T) {
		f := startFleet(t, sizes, func(Target) fate { return alive })
		f.Survey(t.Context())
		time.Sleep(DefaultInterval)
		test(f)
	})
}

func startFleet(t *testing.T, sizes []int, fateOf func(Target) fate) *fleet {
	f := &fleet{t: t}
	f.Prober = New(loopback, DefaultInterval, func(string) {
		f.mu.Lock()
		defer f.mu.Unlock()
		f.verdicts++
	})
	f.check = f.meet
	f.become(fateOf)
	port := 0
	for region, size := range sizes {
		for range size {
			addr := netip.AddrPortFrom(target.Addr.Addr(), uint16(port))
			f.Watch(strconv.Itoa(port), []Target{{Addr: addr, Region: strconv.Itoa(region)}})
			port++
		}
	}
	go f.Run(log.IntoContext(t.Context(), logr.Discard()))
	t.Cleanup(func() { time.Sleep(DefaultInterval) }) // Lets the last probes end.
	return f
}

func (f *fleet) meet(ctx context.Context, t Target) error {
	f.mu.Lock()
	fate := f.fateOf(t)
	f.starts = append(f.starts, time.Now())
	f.probes[t.Addr.Port()]++
	f.open++
	f.mostOpen = max(f.mostOpen, f.open)
	f.mu.Unlock()
	defer func() {
		f.mu.Lock()
		defer f.mu.Unlock()
		f.open--
	}()
	return fate(ctx)
}

func (f *fleet) become(fateOf func(Target) fate) {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.fateOf, f.starts, f.probes, f.verdicts, f.mostOpen = fateOf, nil, map[uint16]int{}, 0, 0
}

func only(region string, there fate) func(Target) fate {
	return func(t Target) fate {
		if t.Region == region {
			return there
		}
		return alive
	}
}

// expect waits, and then checks the addresses that are down, the probes besides the turns, and the stated bounds.
func (f *fleet) expect(after time.Duration, down, maxExtra int) {
	f.t.Helper()
	time.Sleep(after)
	synctest.Wait()
	got := 0
	for _, watches := range f.watches {
		if passes, known := f.Verdicts(watches[0].name)[target.Addr.Addr()]; known && !passes {
			got++
		}
	}
	f.mu.Lock()
	defer f.mu.Unlock()
	peak := 0
	for i, start := range f.starts {
		end, _ := slices.BinarySearchFunc(f.starts, start.Add(time.Second), time.Time.Compare)
		peak = max(peak, end-i)
	}
	extra := len(f.starts) - int(after/spacing)
	if got != down || extra > maxExtra || peak > 6150 || f.mostOpen > 9200 {
		f.t.Errorf("after %s: %d down, want %d; %d extra probes, want at most %d; %d in one second; %d open at once",
			after, got, down, extra, maxExtra, peak, f.mostOpen)
	}
}

func TestADeadRegionLeavesInFiveSecondsAndReturnsInSeven(t *testing.T) {
	for name, c := range map[string]struct {
		sizes []int
		death fate
	}{
		"refusing":       {fiveRegions, refusing},
		"silent":         {fiveRegions, silent},
		"a small region": {[]int{40, 19_960}, silent},
	} {
		t.Run(name, func(t *testing.T) {
			withFleet(t, c.sizes, func(f *fleet) {
				size := c.sizes[0]
				f.become(only("0", c.death))
				f.expect(4500*time.Millisecond, size, fall*size+100)
				if f.verdicts != size {
					f.t.Errorf("%d verdicts for %d addresses", f.verdicts, size)
				}
				f.become(only("0", c.death))
				f.expect(2*time.Second, size, 300)
				f.become(only("0", alive))
				f.expect(2*DefaultInterval, size, rise*size+100)
				f.become(only("0", alive))
				f.expect(4*time.Second, 0, rise*size+100)
			})
		})
	}
}

func TestALiveAddressStaysInADeadRegion(t *testing.T) {
	withFleet(t, []int{4000}, func(f *fleet) {
		f.become(func(t Target) fate {
			if t.Addr.Port() == 7 {
				return alive
			}
			return refusing
		})
		f.expect(5*time.Second, 3999, fall*4000)
		if !f.Verdicts("7")[target.Addr.Addr()] {
			f.t.Error("it does not pass")
		}
	})
}

func TestASingleDeadAddressWaitsForItsTurn(t *testing.T) {
	withFleet(t, []int{2000, 2000}, func(f *fleet) {
		f.become(func(t Target) fate {
			if t.Addr.Port() == 7 {
				return silent
			}
			return alive
		})
		f.expect(4000*spacing+fall*DefaultInterval, 1, 5)
	})
}

// The tenant's addresses were made in a row, and fail at random, so that they never settle.
func TestAFlappingTenantDelaysNobody(t *testing.T) {
	for name, c := range map[string]struct{ addresses, percentFailing, maxExtra int }{
		"a tenth of a region sets off no lasting sweep": {400, 90, 2000},
		"most of a region takes no turn from the rest":  {3600, 50, 8 * extraRate},
	} {
		t.Run(name, func(t *testing.T) {
			withFleet(t, []int{4000, 2000}, func(f *fleet) {
				random, others := rand.New(rand.NewPCG(1, 2)), only("1", alive)
				flapping := func(t Target) fate {
					if int(t.Addr.Port()) < c.addresses && random.IntN(100) < c.percentFailing {
						return refusing
					}
					return others(t)
				}
				f.become(flapping)
				time.Sleep(6100 * spacing)
				synctest.Wait()
				f.mu.Lock()
				if extra := len(f.starts) - 6100; len(f.probes) != 6000 || extra > c.maxExtra {
					f.t.Errorf("%d addresses were probed in a round, with %d extra probes", len(f.probes), extra)
				}

				others = only("1", silent)
				f.mu.Unlock()
				time.Sleep(5 * time.Second)
				for port := c.addresses; port < 6000; port++ {
					if passes := f.Verdicts(strconv.Itoa(port))[target.Addr.Addr()]; passes != (port < 4000) {
						f.t.Fatalf("address %d passes: %t", port, passes)
					}
				}
			})
		})
	}
}

func TestALostNetworkKeepsTheBounds(t *testing.T) {
	withFleet(t, fiveRegions, func(f *fleet) {
		f.become(func(Target) fate { return silent })
		f.expect(11*time.Second, 20_000, fall*20_000)
	})
}

func TestSurveyEndsWithEveryVerdict(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		unroutable := func(context.Context) error { return errCannotProbe }
		f := startFleet(t, []int{1000, 1000, 1000}, func(t Target) fate {
			return map[string]fate{"0": silent, "1": alive, "2": unroutable}[t.Region]
		})
		began := time.Now()
		f.Survey(t.Context())
		synctest.Wait()
		if took := time.Since(began); f.verdicts != 2000 || took > 4*time.Second {
			t.Errorf("%d verdicts after %s", f.verdicts, took)
		}
	})
}
