//go:build compat

package compat

import (
	"context"
	"errors"
	"fmt"
	"net/netip"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/spanlb/spanlb/e2e/internal/build"
	"github.com/spanlb/spanlb/e2e/internal/must"
	"github.com/spanlb/spanlb/e2e/internal/sandbox"
	"github.com/spanlb/spanlb/e2e/internal/sim"
	"github.com/spanlb/spanlb/e2e/internal/sim/aws"
	"github.com/spanlb/spanlb/e2e/internal/wait"
)

// The released version fills the nodes' security group to its last rule. The new one must make room for more Services
// while the old ones serve. SPANLB_FULL=1 runs it with 100 Services, and AWS's real rule limit, rates and delays.
func TestUpgradeWithAFullSecurityGroup(t *testing.T) {
	t.Parallel()
	limits, total, speed, resync := aws.DefaultLimits(), 100, 1, time.Minute
	if limits.LoadBalancers = total; os.Getenv("SPANLB_FULL") == "" {
		limits.RulesPerGroup, total, speed, resync = 4, 5, 1/sandbox.DefaultTimeScale, 2*time.Second
	}
	// The simulator's buckets refill at its speed. The account's factor multiplies the bursts too, and with smaller
	// ones here the driver would be throttled all along.
	for bucket, rate := range limits.Rates {
		rate.Burst *= speed
		limits.Rates[bucket] = rate
	}
	h := &handover{t: t, program: filepath.Join(t.TempDir(), "spanlb")}
	h.Sandbox = sandbox.ForTest(t, sandbox.Options{
		NoController: true, Command: []string{h.program}, Args: []string{"--resync=" + resync.String()},
		Nodes: []sandbox.Node{{Name: "a", Provider: "aws", Region: "eu-west-1"}},
		Sim:   sim.Options{TimeScale: 1 / float64(speed)},
		Clouds: sandbox.CloudOptions{
			AWS: aws.Options{Limits: &limits}, NoAccount: []string{"gcp", "azure"},
			AWSAccount: map[string]string{"only-regions": "eu-west-1", "request-rate-factor": fmt.Sprint(speed)},
		},
	})
	region := h.AWS.Region("eu-west-1")
	rules := func() int {
		groups := region.State().SecurityGroups
		i := slices.IndexFunc(groups, func(g *aws.SecurityGroup) bool { return g.ID == region.Network().NodeGroup })
		return len(groups[i].Rules) - 1 // One is outbound.
	}
	var names []string
	add := func(ports string) {
		names = append(names, fmt.Sprint("web-", len(names)))
		must.OK(t, h.Apply(t.Context(), build.ServiceYAML("", names[len(names)-1], "ports: ["+ports+"]")))
	}
	const tcp, both = "{name: web, port: 80}", "{name: web, port: 80}, {name: dns, port: 53, protocol: UDP}"

	h.applyCRDs(released)
	h.run(released)
	must.OK(t, h.Client.Create(t.Context(), build.Pod("default", "web", "a")))
	seeded := rules()
	for free := limits.RulesPerGroup - seeded; free > 0; free -= 2 {
		add(map[bool]string{true: tcp, false: both}[free == 1])
	}
	h.awaitServing(names)
	if rules() != limits.RulesPerGroup {
		t.Fatalf("the released version left %d rules; want a full group", rules())
	}
	stop := h.sendTraffic(h.Balancers())

	began := time.Now()
	h.applyCRDs(current)
	h.run(current)
	old := len(names)
	for len(names) < total {
		add(both)
	}
	h.awaitServing(names)
	t.Logf("%d old and %d new Services were ready after %s", old, total-old, time.Since(began).Round(time.Second))
	slowly(names).Eventually(t, func() error {
		return wait.That(rules() == seeded+1, "the group has %d rules", rules())
	})
	// A resync of 100 NLBs takes more than a minute's requests. The Services must stay ready all the same.
	for end := time.Now().Add(3 * resync); time.Now().Before(end); {
		must.OK(t, errors.Join(h.ready(names), wait.Sleep(t.Context(), resync/10)))
	}
	stop()

	began = time.Now()
	h.delete(names...)
	t.Logf("all were deleted after %s", time.Since(began).Round(time.Second))
	if left := h.AWS.Leftovers(); len(left) > 0 {
		t.Errorf("AWS still has %q", left)
	}
}

// awaitServing waits until the Services are ready, and a Pod answers on every port of every balancer.
func (h *handover) awaitServing(names []string) {
	slowly(names).Eventually(h.t, func() error { return h.ready(names) })
	for _, b := range h.Balancers() {
		wait.Eventually(h.t, func() error { return h.ask(b) })
	}
}

// slowly allows for AWS's rates: one create in 5 s, and minutes to provision.
func slowly(names []string) wait.Poll {
	n := time.Duration(len(names))
	return wait.Poll{Every: n * 20 * time.Millisecond, Timeout: wait.Default.Timeout + n*20*time.Second}
}

func (h *handover) ready(names []string) error {
	for _, name := range names {
		if _, err := h.ReadyService(h.t.Context(), "default", name); err != nil {
			return err
		}
	}
	return nil
}

func (h *handover) ask(b sim.Balancer) error {
	for _, p := range b.Ports {
		to := netip.AddrPortFrom(netip.MustParseAddr(b.Addresses[0]), uint16(p.Port))
		if _, err := sandbox.Ask(h.t.Context(), h.Dial, p.Protocol, to); err != nil {
			return fmt.Errorf("%s: %w", b.Name, err)
		}
	}
	return nil
}

// sendTraffic asks the balancers in turn until stop is called, and fails the test if a request fails.
func (h *handover) sendTraffic(all []sim.Balancer) (stop func()) {
	ctx, cancel := context.WithCancel(h.t.Context())
	var wg sync.WaitGroup
	wg.Go(func() {
		n := 0
		for ; wait.Sleep(ctx, 10*time.Millisecond) == nil; n++ {
			if err := h.ask(all[n%len(all)]); err != nil {
				h.t.Errorf("an old balancer failed: %v", err)
			}
		}
		h.t.Logf("the old balancers were asked %d times on all their ports", n)
	})
	stop = func() {
		cancel()
		wg.Wait()
	}
	h.t.Cleanup(stop)
	return stop
}
