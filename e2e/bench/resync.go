package main

import (
	"context"
	"fmt"
	"net/netip"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/spanlb/spanlb/e2e/internal/fleet"
	"github.com/spanlb/spanlb/e2e/internal/sim"
	cloud "github.com/spanlb/spanlb/e2e/internal/sim/linode"
	"github.com/spanlb/spanlb/e2e/internal/wait"
	"github.com/spanlb/spanlb/providers"
	"github.com/spanlb/spanlb/providers/linode"
	"github.com/spanlb/spanlb/regions"
)

const nodeBalancers = 2000

// resync counts the requests of the Linode driver in two accounts. In one nothing happens. In the other the health of
// every balancer is watched, as while a region is drained, so that none waits for its turn.
func (t *caseRun) resync(ctx context.Context) ([]row, error) {
	var quiet, full map[string]int
	group, ctx := errgroup.WithContext(ctx)
	group.Go(func() (err error) {
		quiet, err = countResync(ctx, false)
		return err
	})
	group.Go(func() (err error) {
		full, err = countResync(ctx, true)
		return err
	})
	if err := group.Wait(); err != nil {
		return nil, err
	}
	result := func(what string, counts map[string]int, target int) row {
		all := 0
		for _, n := range counts {
			all += n
		}
		return row{
			what: fmt.Sprintf("A resync of %d NodeBalancers, %s", nodeBalancers, what),
			spanlb: fmt.Sprintf("%d requests: ports of %d balancers, backends of %d ports",
				all, counts["ListNodeBalancerConfigs"], counts["ListNodeBalancerNodes"]),
			target: fmt.Sprint(target), met: all <= target,
		}
	}
	return []row{result("checking every port", full, 2200), result("quiet", quiet, 600)}, nil
}

// countResync returns the requests, by operation, of a resync that follows another after the default --resync.
func countResync(ctx context.Context, watch bool) (map[string]int, error) {
	network, err := sim.NewLoopback(nil)
	if err != nil {
		return nil, err
	}
	defer network.Close()
	world := sim.NewWorld(sim.Options{Network: network, NoTraffic: true})
	defer world.Close()
	c := cloud.New(world, cloud.Options{Limits: cloud.Limits{Requests: unlimited, Listings: unlimited}})
	defer c.Close()
	f, err := nodeBalancersOn(c)
	if err != nil {
		return nil, err
	}
	if err := f.Change(ctx, f.Specs...); err != nil {
		return nil, err
	}
	if err := f.Resync(ctx, nil); err != nil {
		return nil, err
	}
	if err := wait.Sleep(ctx, time.Minute); err != nil {
		return nil, err
	}
	for _, spec := range f.Specs {
		spec.WatchHealth = watch
	}
	world.ResetRequests()
	err = f.Resync(ctx, nil)
	counts := map[string]int{}
	for _, r := range world.Requests() {
		counts[r.Operation]++
	}
	return counts, err
}

func nodeBalancersOn(c *cloud.Cloud) (*fleet.Fleet, error) {
	var nodes []*regions.Node
	for i := range byte(podsPerRegion) {
		s := sim.Server{
			Name: fmt.Sprint("node-", i), Provider: "linode", Region: "us-ord",
			ProviderID:  fmt.Sprint("linode://", i+1),
			PublicIPv4:  netip.AddrFrom4([4]byte{198, 18, 0, i + 1}),
			PrivateIPv4: netip.AddrFrom4([4]byte{192, 168, 128, i + 1}),
		}
		if err := c.AddServer(s); err != nil {
			return nil, err
		}
		nodes = append(nodes, &regions.Node{
			Name: s.Name, ProviderID: s.ProviderID, Region: regions.Region{Provider: s.Provider, Name: s.Region},
		})
	}
	driver, err := linode.New().Open(providers.Account{
		Transport: fleet.InProcess{Handler: c}, Credentials: map[string][]byte{"token": []byte(cloud.Token)},
	})
	return fleet.New(driver, nodeBalancers, podsPerRegion, nodes), err
}
