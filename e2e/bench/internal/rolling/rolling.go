// Package rolling restarts the controller's and the DNS server's replicas as the chart's Deployments would, while
// clients ask for names and Pods move.
package rolling

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/spanlb/spanlb/e2e/internal/rig"
	"github.com/spanlb/spanlb/e2e/internal/sandbox"
	"github.com/spanlb/spanlb/e2e/internal/sim"
	"github.com/spanlb/spanlb/e2e/internal/sim/hetzner"
	"github.com/spanlb/spanlb/e2e/internal/sim/linode"
	"github.com/spanlb/spanlb/e2e/internal/wait"
	"github.com/spanlb/spanlb/regions"
	"github.com/spanlb/spanlb/regions/v1alpha1"
)

const (
	services       = 200
	nodesPerRegion = 10
	podsPerRegion  = 2
	// The rates are per second. Half of the queries are in lasting flows.
	moveRate, queryRate = 5, 500
	lastingFlows        = 20
	// maxSeconds is how long it takes to move a Pod of each balancer, in both clouds.
	maxSeconds = 2 * services / moveRate
	// The controller is rolled twice, since chance decides which standby gets the lease.
	rollouts, betweenRollouts = 2, 12 * time.Second
)

var clouds = []regions.Region{{Provider: "hetzner", Name: "nbg1"}, {Provider: "linode", Name: "us-ord"}}

// Options are those of the rig that Measure needs. Hetzner has its real rate limit. Linode's is raised: by default it
// would let a new leader read only about 65 balancers a minute, which is fewer than change here.
func Options() rig.Options {
	return rig.Options{
		Regions: clouds, NodesPerRegion: nodesPerRegion,
		Clouds: sandbox.CloudOptions{
			Hetzner: hetzner.Options{Quota: services},
			Linode:  linode.Options{Limits: linode.Limits{Requests: 100_000, Listings: 100_000}},
		},
	}
}

// Queries counts those of one kind. A query is asked once, and is lost if it has no good reply within 2 s.
type Queries struct{ Sent, Lost, Wrong atomic.Int64 }

// Result is what happened during the restarts.
type Result struct {
	NewFlows, LastingFlows Queries
	// Moves has the time from each move to the first cloud write for it.
	Moves     []time.Duration
	Handovers int
	Cost      rig.Cost
}

// Pacer starts n calls at a steady rate, and waits for them.
type Pacer func(ctx context.Context, perSecond, n int, call func(context.Context, int) error) error

type bench struct {
	*rig.Rig
	Result
	controller, dns deployment
	services        []rig.Service
	// ids has each balancer's id by Service and provider, and answers each Service's sorted IPv4 addresses.
	ids     map[[2]string]string
	answers map[string][]string
	flows   [lastingFlows]atomic.Pointer[pod]
	// moved has the time just before each move was written.
	moved [moveRate * maxSeconds]time.Time
}

// Measure needs a rig with no controller yet.
func Measure(ctx context.Context, r *rig.Rig, paced Pacer) (_ *Result, err error) {
	b := &bench{Rig: r, ids: map[[2]string]string{}, answers: map[string][]string{}}
	if err := b.prepare(ctx); err != nil {
		return nil, err
	}
	meter := b.Meter()
	loading, stop := context.WithCancel(ctx)
	defer stop()
	// Stopping the load must not fail the calls that are under way, so they get ctx.
	var load, rolls errgroup.Group
	steady := func(perSecond int, call func(context.Context, int) error) {
		load.Go(func() error {
			err := paced(loading, perSecond, perSecond*maxSeconds, func(_ context.Context, i int) error {
				return call(ctx, i)
			})
			if errors.Is(err, context.Canceled) {
				return nil
			}
			return cmp.Or(err, errors.New("the rollouts outlasted the load"))
		})
	}
	steady(queryRate, b.query)
	steady(moveRate, b.move)
	rolled := func(d *deployment, times int) error {
		for i := range times {
			due := meter.Began.Add(time.Second + time.Duration(i)*betweenRollouts)
			if err := errors.Join(wait.Sleep(ctx, time.Until(due)), d.roll(ctx)); err != nil {
				return err
			}
		}
		return errors.Join(d.ending.Wait(), wait.Sleep(ctx, rig.Quiet))
	}
	rolls.Go(func() error { return rolled(&b.controller, rollouts) })
	rolls.Go(func() error { return rolled(&b.dns, 1) })
	err = rolls.Wait()
	stop()
	if err := errors.Join(err, load.Wait()); err != nil {
		return nil, err
	}
	if err := (wait.Poll{Every: time.Second}).For(ctx, b.timeMoves); err != nil {
		return nil, err
	}
	b.Handovers = b.controller.leadersStopped
	b.Cost, err = meter.Cost(time.Now())
	return &b.Result, err
}

func node(region regions.Region, i int) string { return rig.NodeName(region, i%nodesPerRegion) }

func (b *bench) prepare(ctx context.Context) error {
	b.controller.prepare = func() (*sandbox.Controller, error) {
		c, err := b.Spanlb(ctx, "--dns-listen=", "--leader-elect=true")
		replica, _ := c.(*sandbox.Controller)
		return replica, err
	}
	b.dns.preStop, b.dns.prepare = dnsPreStop, func() (*sandbox.Controller, error) {
		return b.NewVerbatim("dns", "--kubeconfig="+b.Kubeconfig, "--zone="+sandbox.Zone,
			"--cluster-id="+sandbox.ClusterID, "--control-plane-region="+sandbox.ControlPlaneRegion,
			"--dns-listen="+sandbox.FreePort, "--health-listen="+sandbox.FreePort, "--dns-probe-ranges=none",
			"--shutdown-delay="+shutdownDelay)
	}
	for i := range services {
		s := rig.Service{Name: fmt.Sprint("s", i), Local: true}
		for _, region := range clouds {
			for pod := range podsPerRegion {
				s.Pods = append(s.Pods, node(region, i+pod))
			}
		}
		b.services = append(b.services, s)
	}
	if _, err := b.Create(ctx, b.services); err != nil {
		return err
	}
	for range replicas {
		if err := errors.Join(b.controller.add(ctx), b.dns.add(ctx)); err != nil {
			return err
		}
	}
	if _, err := b.AwaitAddresses(ctx, b.services, len(clouds)); err != nil {
		return err
	}
	if err := b.AwaitHistories(ctx); err != nil {
		return err
	}
	var list v1alpha1.RegionalBalancerList
	err := b.Client.List(ctx, &list)
	for _, rb := range list.Items {
		b.ids[[2]string{rb.Spec.Service, rb.Spec.Provider}] = rb.Status.ID
		for _, a := range rb.Status.Addresses {
			if !strings.Contains(a.IP, ":") {
				b.answers[rb.Spec.Service] = append(b.answers[rb.Spec.Service], a.IP)
			}
		}
		slices.Sort(b.answers[rb.Spec.Service])
	}
	return err
}

// query asks once through the DNS server's Service. No move changes an answer.
func (b *bench) query(ctx context.Context, i int) error {
	counts, p := &b.NewFlows, b.dns.pick()
	if i%2 == 1 {
		flow := &b.flows[i/2%lastingFlows]
		if stuck := flow.Load(); stuck != nil && !stuck.unserved.Load() {
			p = stuck
		}
		flow.Store(p)
		counts = &b.LastingFlows
	}
	name := b.services[i/2%services].Name
	got, err := sandbox.LookupA(ctx, p.DNS, sandbox.Hostname("default", name))
	slices.Sort(got)
	if counts.Sent.Add(1); err != nil {
		counts.Lost.Add(1)
	} else if !slices.Equal(got, b.answers[name]) {
		counts.Wrong.Add(1)
	}
	return nil
}

// place returns the Service and the cloud of a move. Each is for another balancer, and the clouds take turns.
func place(move int) (service, cloud int) {
	return move % services, (move + move/services) % len(clouds)
}

func (b *bench) move(ctx context.Context, i int) error {
	service, cloud := place(i)
	b.moved[i] = time.Now()
	return b.MovePod(ctx, b.services[service], cloud*podsPerRegion, node(clouds[cloud], service+podsPerRegion))
}

// timeMoves fills in Moves, or names a move that has not reached its cloud.
func (b *bench) timeMoves() error {
	writes := b.World.Writes()
	for i := len(b.Moves); i < len(b.moved) && !b.moved[i].IsZero(); i++ {
		n, cloud := place(i)
		service, provider, moved := b.services[n].Name, clouds[cloud].Provider, b.moved[i]
		path := "balancers/" + b.ids[[2]string{service, provider}] + "/"
		first := slices.IndexFunc(writes, func(w sim.Request) bool {
			return w.Provider == provider && strings.Contains(w.Path, path) && w.Status < 300 && w.Time.After(moved)
		})
		if first < 0 {
			return fmt.Errorf("the move of %s has not reached %s", service, provider)
		}
		b.Moves = append(b.Moves, writes[first].Time.Sub(moved).Round(time.Millisecond))
	}
	return nil
}
