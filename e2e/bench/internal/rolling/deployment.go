package rolling

import (
	"context"
	"fmt"
	"math/rand/v2"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/spanlb/spanlb/e2e/internal/sandbox"
	"github.com/spanlb/spanlb/e2e/internal/wait"
)

// These are as in the chart, or Kubernetes' defaults where it has none.
const (
	replicas      = 2
	startupPeriod = 2 * time.Second
	// unreadyAfter is the longest that three readiness probes, 5 s apart, take to fail.
	unreadyAfter  = 15 * time.Second
	dnsPreStop    = 5 * time.Second
	shutdownDelay = "18s"
)

// proxyLag is the time that a change of a Pod is taken to need to reach kube-proxy's rules.
const proxyLag = time.Second

type pod struct {
	*sandbox.Controller
	// unserved is set once kube-proxy has cleared the Pod's UDP flows.
	unserved atomic.Bool
}

// deployment stands for a Deployment, its kubelets and its Service.
type deployment struct {
	prepare func() (*sandbox.Controller, error)
	preStop time.Duration
	// pods has those that are not terminating, the oldest first.
	pods []*pod
	// ending runs the terminating ones.
	ending errgroup.Group
	// leadersStopped counts the Pods that held the lease when they were deleted.
	leadersStopped int

	mu sync.Mutex
	// endpoints has the Pods that get new flows.
	endpoints []*pod
}

// add returns when a new Pod is ready. It becomes an endpoint without lag, which is the harder case.
func (d *deployment) add(ctx context.Context) error {
	c, err := d.prepare()
	if err != nil {
		return err
	}
	probed := time.Now().Add(startupPeriod)
	if err := c.Start(ctx); err != nil {
		return err
	}
	p := &pod{Controller: c}
	d.mu.Lock()
	d.pods, d.endpoints = append(d.pods, p), append(d.endpoints, p)
	d.mu.Unlock()
	return wait.Sleep(ctx, time.Until(probed))
}

// roll replaces each Pod, with a surge of one and none unavailable. An old leader goes first, so that another old Pod
// can take the lease and has to hand it on. Like a Deployment, it does not wait for a deleted Pod to end.
func (d *deployment) roll(ctx context.Context) error {
	for old := replicas; old > 0; old-- {
		if err := d.add(ctx); err != nil {
			return err
		}
		i := slices.IndexFunc(d.pods[:old], func(p *pod) bool { return p.Leads(ctx) == nil })
		if i >= 0 {
			d.leadersStopped++
		}
		p := d.pods[max(i, 0)]
		d.pods = without(d.pods, p)
		time.AfterFunc(proxyLag, func() {
			d.mu.Lock()
			defer d.mu.Unlock()
			d.endpoints = without(d.endpoints, p)
		})
		d.ending.Go(func() error { return d.terminate(ctx, p) })
	}
	return nil
}

func without(pods []*pod, p *pod) []*pod {
	return slices.DeleteFunc(pods, func(o *pod) bool { return o == p })
}

// terminate ends a Pod. Its flows stay with it until it fails its readiness probes or has exited.
func (d *deployment) terminate(ctx context.Context, p *pod) error {
	if err := wait.Sleep(ctx, d.preStop); err != nil {
		return err
	}
	go p.Stop()
	var failingSince time.Time
	if err := (wait.Poll{Every: 100 * time.Millisecond}).For(ctx, func() error {
		if _, err := sandbox.Fetch(ctx, "http://"+p.Health+"/readyz"); err == nil || failingSince.IsZero() {
			failingSince = time.Now()
		}
		return wait.That(!p.Process().Running() || time.Since(failingSince) > unreadyAfter, "the Pod still serves")
	}); err != nil {
		return err
	}
	time.AfterFunc(proxyLag, func() { p.unserved.Store(true) })
	if err := p.Process().Wait(ctx); err != nil {
		return fmt.Errorf("after SIGTERM: %w", err)
	}
	return wait.Sleep(ctx, proxyLag)
}

// pick returns the Pod that a new flow goes to.
func (d *deployment) pick() *pod {
	d.mu.Lock()
	defer d.mu.Unlock()
	return d.endpoints[rand.IntN(len(d.endpoints))]
}
