package sim

import (
	"context"
	"maps"
	"slices"
	"sync"
	"time"
)

// Options configure a [World].
type Options struct {
	// Network is required. The caller closes it, after the clouds.
	Network Network
	// TimeScale multiplies the clouds' own delays: 0.01 makes a check interval
	// of 15 s last 150 ms. Zero means 1.
	TimeScale float64
	// Latency is added to every API request. It is not scaled.
	Latency time.Duration
	// NoTraffic makes balancers open no socket, run no check and report every target as
	// healthy, so that a benchmark can have thousands.
	NoTraffic bool
}

// World holds what a set of simulated clouds share: the network, the time scale, faults
// and the request log. It is safe for concurrent use.
type World struct {
	opts   Options
	ctx    context.Context // ends at Close
	cancel context.CancelFunc

	log      requestLog
	listings listingCache

	mu        sync.RWMutex
	faults    []*activeFault
	lastFault int
	hooks     Hooks
	planes    map[*Plane]struct{}
}

// NewWorld returns a world without faults.
func NewWorld(opts Options) *World {
	if opts.TimeScale <= 0 {
		opts.TimeScale = 1
	}
	ctx, cancel := context.WithCancel(context.Background())
	return &World{opts: opts, ctx: ctx, cancel: cancel, planes: map[*Plane]struct{}{}}
}

// Network returns the network that balancers take their addresses from.
func (w *World) Network() Network { return w.opts.Network }

// CarriesTraffic is false under [Options.NoTraffic]. A plane then ignores its listeners, so a
// simulator need not work them out.
func (w *World) CarriesTraffic() bool { return !w.opts.NoTraffic }

// Scaled returns how long a delay of the real cloud lasts in this world.
func (w *World) Scaled(d time.Duration) time.Duration {
	return time.Duration(float64(d) * w.opts.TimeScale)
}

// Close drops hanging requests and late writes, and stops every plane. Call it
// before closing an HTTP server that waits for its requests.
func (w *World) Close() {
	w.cancel()
	for _, p := range w.allPlanes() {
		p.Close()
	}
}

func (w *World) allPlanes() []*Plane {
	w.mu.RLock()
	defer w.mu.RUnlock()
	return slices.Collect(maps.Keys(w.planes))
}

// sleep reports whether d passed before ctx ended.
func sleep(ctx context.Context, d time.Duration) bool {
	if d <= 0 {
		return true
	}
	timer := time.NewTimer(d)
	defer timer.Stop()
	select {
	case <-timer.C:
		return true
	case <-ctx.Done():
		return false
	}
}
