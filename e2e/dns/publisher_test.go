//go:build !interop

package dns

import (
	"context"
	"fmt"
	"net/netip"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/miekg/dns"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/utils/ptr"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/manager"
	metrics "sigs.k8s.io/controller-runtime/pkg/metrics/server"
	externaldns "sigs.k8s.io/external-dns/apis/v1alpha1"

	"github.com/spanlb/spanlb/dnsname"
	"github.com/spanlb/spanlb/e2e/internal/controlplane"
	"github.com/spanlb/spanlb/e2e/internal/must"
	"github.com/spanlb/spanlb/e2e/internal/sandbox"
	"github.com/spanlb/spanlb/e2e/internal/wait"
	"github.com/spanlb/spanlb/regions/v1alpha1"
)

// publisher is a Publisher in a manager of its own, run as the controller runs it.
type publisher struct {
	*dnsname.Publisher
	elected <-chan struct{}
	// managerDone closes when the manager has stopped, and done after Outlast too.
	managerDone, done chan struct{}
	stop              func()
}

func attach(t *testing.T, cp *controlplane.ControlPlane, c dnsname.Config, options manager.Options) *publisher {
	t.Helper()
	options.Scheme, options.Metrics = runtime.NewScheme(), metrics.Options{BindAddress: "0"}
	options.LeaderElectionID, options.LeaderElectionNamespace = "spanlb", "default"
	options.LeaderElectionReleaseOnCancel = true
	mgr, err := manager.New(cp.Config, options)
	must.OK(t, err)
	c.Zone, err = dnsname.NewZone(zone, sandbox.ClusterID, sandbox.ControlPlaneRegion)
	must.OK(t, err)
	c.Namespace, c.ProbeRanges = "default", []netip.Prefix{netip.MustParsePrefix("127.0.0.0/8")}
	a := &publisher{elected: mgr.Elected(), managerDone: make(chan struct{}), done: make(chan struct{})}
	a.Publisher, err = dnsname.Attach(mgr, c)
	must.OK(t, err)
	ctx, cancel := context.WithCancel(context.Background())
	go func() {
		defer close(a.done)
		err := mgr.Start(ctx)
		close(a.managerDone)
		if err != nil && ctx.Err() == nil {
			if err := a.Outlast(ctx); err != nil {
				t.Error(err)
			}
		}
	}()
	a.stop = sync.OnceFunc(func() { cancel(); <-a.done })
	t.Cleanup(a.stop)
	return a
}

func (a *publisher) answers(ip string) func() string {
	return func() string {
		found, err := a.Answers(context.Background(), web, []netip.Addr{netip.MustParseAddr(ip)})
		if err != nil {
			return "fails"
		}
		return fmt.Sprint(found)
	}
}

func awaitClosed(t *testing.T, c <-chan struct{}, what string) {
	t.Helper()
	select {
	case <-c:
	case <-time.After(wait.Default.Timeout):
		t.Fatalf("still waiting for %s", what)
	}
}

const otherEndpoints = `---
apiVersion: externaldns.k8s.io/v1alpha1
kind: DNSEndpoint
metadata: {name: foreign, labels: {spanlb.dev/cluster: c2}}
spec: {endpoints: [{dnsName: foreign.example.com, recordType: A, targets: [192.0.2.1]}]}
---
apiVersion: externaldns.k8s.io/v1alpha1
kind: DNSEndpoint
metadata: {name: of-a-service-deleted-meanwhile, labels: {spanlb.dev/cluster: c1}}
spec: {endpoints: [{dnsName: gone.example.com, recordType: A, targets: [192.0.2.2]}]}
`

func TestDNSEndpoints(t *testing.T) {
	t.Parallel()
	cp := controlplane.ForTest(t)
	scheme := runtime.NewScheme()
	must.OK(t, externaldns.AddToScheme(scheme))
	c, err := client.New(cp.Config, client.Options{Scheme: scheme})
	must.OK(t, err)
	var list externaldns.DNSEndpointList
	expect := func(want ...string) {
		t.Helper()
		eventually(t, strings.Join(want, "; "), func() string {
			list = externaldns.DNSEndpointList{}
			must.OK(t, c.List(t.Context(), &list))
			var got []string
			for _, obj := range list.Items {
				for _, e := range obj.Spec.Endpoints {
					got = append(got, fmt.Sprint(strings.TrimSuffix(e.DNSName, "."+suffix), " ", e.RecordTTL, " ",
						e.RecordType, " ", []string(e.Targets)))
					if at, ok := e.GetProviderSpecificProperty("aws/geoproximity-coordinates"); ok {
						got[len(got)-1] += " at " + at
					}
				}
			}
			return strings.Join(got, "; ")
		})
	}
	nbg := publish(t, cp, "hetzner", "nbg1", "127.0.62.1", "2001:db8::1")
	east := publish(t, cp, "linode", "us-east", "127.0.62.2")
	// The zone's server is a standalone one here, which the test can freeze.
	server := reserve(t, "127.0.0.1")
	config := dnsname.Config{ExternalDNS: true, Route53: true, CheckServers: []string{server}}
	leader := attach(t, cp, config, manager.Options{LeaderElection: true})

	t.Log("A missing CRD is named, and noticed when it comes")
	eventually(t, "true", func() string {
		return fmt.Sprint(strings.Contains(fmt.Sprint(leader.Trouble()),
			"CRD (dnsendpoints.externaldns.k8s.io) is not installed"))
	})
	installDNSEndpointCRD(t, cp.Apply)
	const foreign = "foreign.example.com 0 A [192.0.2.1]"
	const both, six = "web.default 1 A [127.0.62.1 127.0.62.2]", "web.default 1 AAAA [2001:db8::1]"
	expect(both, six)
	eventually(t, "<nil>", func() string { return fmt.Sprint(leader.Trouble()) })

	t.Log("The next leader rewrites nothing, and removes only its own leftovers")
	version := list.Items[0].ResourceVersion
	next := attach(t, cp, config, manager.Options{LeaderElection: true})
	leader.stop()
	must.OK(t, cp.Apply(t.Context(), otherEndpoints))
	awaitClosed(t, next.elected, "the next leader")
	expect(foreign, both, six)
	if got := list.Items[1].ResourceVersion; got != version {
		t.Errorf("the version went from %s to %s", version, got)
	}

	t.Log("A drained region leaves the object, and is kept for when the others fail")
	nbg.update(func(s *v1alpha1.RegionalBalancerStatus) {
		s.Drain = &v1alpha1.DrainStatus{Cause: v1alpha1.ByRegionDrain, State: v1alpha1.DrainWithdrawing}
	})
	expect(foreign, "web.default 1 A [127.0.62.2]")
	eventually(t, "true", next.answers("127.0.62.1"))
	nbg.update(func(s *v1alpha1.RegionalBalancerStatus) { s.Drain = nil })
	expect(foreign, both, six)

	t.Log("A steered name gets geoproximity records, and plain ones again")
	route := func(nearest bool) {
		for rb, at := range map[*v1alpha1.RegionalBalancer]string{nbg.rb: "49.45,11.08", east.rb: "40.74,-74.17"} {
			rb.Spec.DNS.Nearest, rb.Spec.DNS.Coordinates = nearest, at
			must.OK(t, cp.Client.Update(t.Context(), rb))
		}
	}
	route(true)
	expect(foreign, "web.default 1 A [127.0.62.2] at 40.74,-74.17", "web.default 1 A [127.0.62.1] at 49.45,11.08",
		"all."+both, six+" at 49.45,11.08", "all."+six)
	route(false)
	expect(foreign, both, six)

	t.Log("Health is filtered, also into an object that someone deleted")
	must.OK(t, c.Delete(t.Context(), &list.Items[1]))
	nbg.close()
	expect(foreign, "web.default 1 A [127.0.62.2]")
	eventually(t, "true", next.answers("127.0.62.1"))

	t.Log("An address is gone only when the zone's servers say so")
	nbg.drain()
	eventually(t, "fails", next.answers("127.0.62.1"))
	p := runServer(t, cp.Kubeconfig, server)
	eventually(t, "false", next.answers("127.0.62.1"))
	p.Signal(syscall.SIGSTOP)
	eventually(t, "fails", next.answers("127.0.62.1"))

	must.OK(t, cp.Client.Delete(t.Context(), east.rb))
	expect(foreign)
}

func TestLeaderGoesOnAnsweringWithoutTheAPIServer(t *testing.T) {
	t.Parallel()
	cp := controlplane.ForTest(t)
	active := publish(t, cp, "hetzner", "nbg1", "127.0.63.1")
	standby := publish(t, cp, "hetzner", "fsn1", "127.0.63.2")
	standby.rb.Spec.DNS.Priority = 1
	must.OK(t, cp.Client.Update(t.Context(), standby.rb))
	publish(t, cp, "hetzner", "hel1", "127.0.63.3").update(func(s *v1alpha1.RegionalBalancerStatus) {
		s.Phase = v1alpha1.Ready
	})

	options := manager.Options{LeaderElection: true, RenewDeadline: ptr.To(6 * time.Second)}
	one, two := reserve(t, "127.0.0.1"), reserve(t, "127.0.0.1")
	leader := attach(t, cp, dnsname.Config{Listen: one}, options)
	awaitClosed(t, leader.elected, "a leader")
	attach(t, cp, dnsname.Config{Listen: two}, options)
	awaitA(t, one, web, "127.0.63.1")
	awaitA(t, two, web, "127.0.63.1")
	eventually(t, "true", leader.answers("127.0.63.2"))
	eventually(t, "false", leader.answers("127.0.63.3"))

	cp.StopAPIServer()
	awaitClosed(t, leader.managerDone, "the lease to be lost")
	active.close()
	awaitA(t, one, web, "127.0.63.2")
	awaitA(t, two, web, "127.0.63.2")
	if got := lookup(one, "default."+suffix, dns.TypeA); got != "NOERROR" {
		t.Errorf("an empty non-terminal gives %s", got)
	}

	must.OK(t, cp.StartAPIServer(t.Context()))
	awaitClosed(t, leader.done, "the old leader to make way for its restart")
}
