package cli

import (
	"errors"
	"fmt"
	"net"
	"net/http"
	"net/netip"
	"slices"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/spanlb/spanlb/e2e/internal/build"
	"github.com/spanlb/spanlb/e2e/internal/must"
	"github.com/spanlb/spanlb/e2e/internal/sim"
	"github.com/spanlb/spanlb/e2e/internal/wait"
	"github.com/spanlb/spanlb/regions/v1alpha1"
)

type entry struct {
	Time                          time.Time
	Region, Event, Reason, Answer string
	Addresses                     []string
}

func (e entry) String() string {
	return strings.TrimSpace(e.Region+" "+e.Event+" "+e.Answer) + ": " + e.Reason
}

// awaitHistory waits until web's history has entries that begin with these lines, in this order. It may have others
// between them, such as a cloud's error.
func (s *shell) awaitHistory(t *testing.T, want ...string) (entries []entry) {
	t.Helper()
	wait.Poll{Every: 500 * time.Millisecond, Timeout: wait.Default.Timeout}.Eventually(t, func() error {
		r := s.run(t, "", "history", "web", "-o", "json")
		if err := r.has(0); err != nil {
			return err
		}
		entries = decode[struct{ Entries []entry }](t, r).Entries
		missing := want
		for _, e := range entries {
			if len(missing) > 0 && strings.HasPrefix(e.String(), missing[0]) {
				missing = missing[1:]
			}
		}
		return wait.That(len(missing) == 0, "%q\nlacks %q", entries, missing)
	})
	return entries
}

// awaitRecordedHealthy waits until the controller has seen so many regions of web healthy. A failure before that would
// count as a slow start.
func (s *shell) awaitRecordedHealthy(t *testing.T, regions int) {
	t.Helper()
	wait.Eventually(t, func() error {
		var h v1alpha1.ServiceHistory
		err := s.Client.Get(t.Context(), client.ObjectKey{Namespace: "default", Name: "web"}, &h)
		healthy := slices.DeleteFunc(h.Last.Balancers, func(b v1alpha1.HistoryBalancer) bool {
			return b.Health != "healthy"
		})
		return errors.Join(err, wait.That(len(healthy) == regions, "the healthy regions are %+v", healthy))
	})
}

func (s *shell) awaitEvent(t *testing.T, kind, reason, words string) {
	t.Helper()
	wait.Eventually(t, func() error {
		var events corev1.EventList
		err := s.Client.List(t.Context(), &events, client.InNamespace("default"))
		return errors.Join(err, wait.That(slices.ContainsFunc(events.Items, func(e corev1.Event) bool {
			return e.InvolvedObject.Name == "web" && e.Type == kind && e.Reason == reason &&
				strings.Contains(e.Message, words)
		}), "no event %s %s says %q", kind, reason, words))
	})
}

func TestHistoryOutlivesEventsLeadersAndTheService(t *testing.T) {
	t.Parallel()
	ctx, s := t.Context(), startWith(t, []string{"--lease-duration=9s"}, nbg, fsn, newark)
	spanlb := func(line string) result { return s.run(t, "", strings.Fields(line)...) }
	must.OK(t, errors.Join(spanlb("history").has(0, "No history in namespace default"),
		spanlb("history -A -o json").has(0, `"entries": []`), spanlb("history web").has(1, "web has no history")))
	svc := build.Service("default", "web", build.Local)
	slice := build.EndpointSlice(svc)
	must.OK(t, s.Client.Create(ctx, slice))
	// pods takes the nodes of the Pods, which are ready unless the name ends in "?".
	pods := func(nodes ...string) {
		must.OK(t, s.Edit(ctx, slice, func() {
			slice.Endpoints = nil
			for i, text := range nodes {
				node, unready := strings.CutSuffix(text, "?")
				endpoint := build.Endpoint(i, node, build.Ready)
				endpoint.Conditions = discoveryv1.EndpointConditions{Ready: new(!unready)}
				slice.Endpoints = append(slice.Endpoints, endpoint)
			}
		}))
	}
	addresses := map[string][]string{}
	noteAddresses := func() {
		for _, b := range s.Balancers() {
			addresses[b.Provider+"/"+b.Region] = b.Addresses
		}
	}
	var story []string
	then := func(more ...string) []entry {
		t.Helper()
		story = append(story, more...)
		return s.awaitHistory(t, story...)
	}

	pods(nbg.Name, newark.Name)
	must.OK(t, s.Client.Create(ctx, svc))
	s.awaitRecordedHealthy(t, 2)
	then("hetzner/nbg1 Created: the region has Pods of the Service")

	t.Log("A region dies, and so does the leader")
	revive := s.World.Inject(sim.Fault{Kind: sim.DeadRegion, Provider: "hetzner", Region: "nbg1"})
	pods(nbg.Name+"?", newark.Name)
	s.awaitEvent(t, corev1.EventTypeWarning, "RegionLeftAnswer", "hetzner/nbg1")
	then("hetzner/nbg1 Unhealthy left: no ready Pod or node is behind it")
	standby, err := s.NewController()
	must.OK(t, err)
	must.OK(t, standby.Start(ctx))
	s.Controller.Kill()
	revive()
	pods(nbg.Name, newark.Name)
	then("hetzner/nbg1 Healthy rejoined: it has a healthy target")

	t.Log("The Pod moves")
	pods(nbg.Name, newark.Name, fsn.Name)
	s.awaitOutput(t, "status web", "hetzner/fsn1 Published")
	noteAddresses()
	pods(newark.Name, fsn.Name)
	then("hetzner/fsn1 Created: the region has Pods of the Service", "hetzner/fsn1 Published: it has a healthy target",
		"hetzner/nbg1 Draining: the region has no Pod of the Service on an eligible node",
		"hetzner/nbg1 Deleted: it had left DNS, and cached answers had expired")

	standby.Kill()
	must.OK(t, s.Client.DeleteAllOf(ctx, &corev1.Event{}, client.InNamespace("default")))
	entries := then()
	wantEachStepOnce(t, entries, addresses)
	since := "history --since " + entries[len(entries)-1].Time.Format(time.RFC3339Nano)
	if r := spanlb(since); r.has(0, "default/web hetzner/nbg1 Deleted") != nil || strings.Contains(r.out, "Created") {
		t.Errorf("%s gives:\n%s%s", since, r.out, r.err)
	}

	t.Log("The Service goes")
	must.OK(t, s.Controller.Start(ctx, "--leader-elect=false"))
	must.OK(t, s.Client.Delete(ctx, svc))
	wait.Eventually(t, s.Gone(ctx, svc))
	s.awaitHistory(t, append(story, "linode/us-east Deleted: the Service was deleted")...)
	wantEachStepOnce(t, then("hetzner/fsn1 Deleted: the Service was deleted"), addresses)
	s.awaitOutput(t, "history web", "left the DNS answer")
}

// wantEachStepOnce checks the entries' order and addresses, and that no new leader has repeated a step.
func wantEachStepOnce(t *testing.T, entries []entry, addresses map[string][]string) {
	t.Helper()
	seen := map[string]int{}
	for i, e := range entries {
		seen[e.Region+" "+e.Event]++
		if i > 0 && e.Time.Before(entries[i-1].Time) {
			t.Errorf("%s is out of order", e)
		}
		known := func(a string) bool { return slices.Contains(addresses[e.Region], a) }
		if (e.Event == "Published" || e.Event == "Deleted") && !slices.ContainsFunc(e.Addresses, known) {
			t.Errorf("%s has the addresses %v, and the cloud had %v", e, e.Addresses, addresses[e.Region])
		}
	}
	for region := range addresses {
		if seen[region+" Created"] != 1 || seen[region+" Published"] != 1 || seen[region+" Deleted"] > 1 {
			t.Errorf("%s has a step twice, or lacks one: %q", region, entries)
		}
	}
}

func TestTheControllersProbesGiveEvents(t *testing.T) {
	t.Parallel()
	s := start(t, nbg, newark)
	reserved, err := s.ReservePort()
	must.OK(t, err)
	port := netip.MustParseAddrPort(reserved).Port()
	must.OK(t, s.Client.Create(t.Context(), build.Service("default", "web", build.Ports(int32(port)))))
	s.webPod(t, "web", nbg.Name)
	s.awaitRecordedHealthy(t, 2)

	// These balancers carry no traffic, so the test listens in their place, and only that is probed.
	servers, ranges := map[string]*http.Server{}, []string{}
	for _, b := range s.Balancers() {
		address := netip.MustParseAddr(b.Addresses[0])
		must.OK(t, wait.That(address.IsLoopback(), "%s is not on loopback", address))
		listener, err := net.Listen("tcp", netip.AddrPortFrom(address, port).String())
		must.OK(t, err)
		server := &http.Server{Handler: http.NotFoundHandler(), ReadHeaderTimeout: time.Minute}
		t.Cleanup(func() { _ = server.Close() })
		go func() { _ = server.Serve(listener) }()
		servers[b.Provider], ranges = server, append(ranges, fmt.Sprint(address, "/32"))
	}
	s.Controller.Stop()
	s.awaitOutput(t, "history web --since 1ms", "Nothing is recorded for default/web", "no controller holds the lease")
	must.OK(t, s.Controller.Start(t.Context(), "--dns-probe-ranges="+strings.Join(ranges, ",")))
	must.OK(t, servers["linode"].Close())
	s.awaitEvent(t, corev1.EventTypeWarning, "RegionLeftAnswer", "it fails the controller's probes")
	s.awaitHistory(t, "linode/us-east Unhealthy left: it fails the controller's probes")
}
