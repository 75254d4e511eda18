package scenarios

import (
	"fmt"
	"net/netip"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/spanlb/spanlb/e2e/internal/sandbox"
	"github.com/spanlb/spanlb/e2e/internal/sim"
	"github.com/spanlb/spanlb/e2e/internal/wait"
	"github.com/spanlb/spanlb/regions/v1alpha1"
)

// layout describes every balancer in the clouds as "provider/region target,target".
func (f *fixture) layout() []string {
	var lines []string
	for _, b := range f.Balancers() {
		lines = append(lines, strings.TrimSpace(b.Provider+"/"+b.Region+" "+strings.Join(b.Targets, ",")))
	}
	slices.Sort(lines)
	return lines
}

// awaitClouds waits until the clouds hold exactly these balancers.
func (f *fixture) awaitClouds(want ...string) {
	f.t.Helper()
	slices.Sort(want)
	f.eventually(func() error { return equal("the clouds hold", f.layout(), want) })
}

// wantClouds checks that the clouds hold exactly these balancers now.
func (f *fixture) wantClouds(want ...string) {
	f.t.Helper()
	f.must(equal("the clouds hold", f.layout(), want))
}

func equal(what string, got, want []string) error {
	return wait.That(slices.Equal(got, want), "%s %q; want %q", what, got, want)
}

// balancer returns the only balancer of a region.
func (f *fixture) balancer(region string) sim.Balancer {
	f.t.Helper()
	found := slices.DeleteFunc(f.Balancers(), func(b sim.Balancer) bool { return b.Provider+"/"+b.Region != region })
	if len(found) != 1 {
		f.t.Fatalf("%s has %d balancers; want 1", region, len(found))
	}
	return found[0]
}

func hasCondition(
	conditions []metav1.Condition, kind string, status metav1.ConditionStatus, reason string, words ...string,
) error {
	c := meta.FindStatusCondition(conditions, kind)
	if c == nil || c.Status != status || reason != "" && c.Reason != reason ||
		slices.ContainsFunc(words, func(w string) bool { return !strings.Contains(c.Message, w) }) {
		return fmt.Errorf("condition %s is %+v; want %s, %s, with %q", kind, c, status, reason, words)
	}
	return nil
}

func (f *fixture) awaitCondition(
	svc *corev1.Service, kind string, status metav1.ConditionStatus, reason string, words ...string,
) {
	f.t.Helper()
	f.eventually(func() error {
		if err := f.refresh(svc); err != nil {
			return err
		}
		return hasCondition(svc.Status.Conditions, kind, status, reason, words...)
	})
}

func (f *fixture) refresh(object client.Object) error {
	return f.Client.Get(f.ctx(), client.ObjectKeyFromObject(object), object)
}

func (f *fixture) awaitReady(svc *corev1.Service) {
	f.t.Helper()
	f.awaitCondition(svc, v1alpha1.ServiceReady, metav1.ConditionTrue, "")
}

func (f *fixture) awaitProblem(svc *corev1.Service, reason string, words ...string) {
	f.t.Helper()
	f.awaitCondition(svc, v1alpha1.ServiceReady, metav1.ConditionFalse, reason, words...)
}

func (f *fixture) awaitWarning(svc *corev1.Service, words ...string) {
	f.t.Helper()
	f.awaitCondition(svc, v1alpha1.ServiceWarning, metav1.ConditionTrue, "", words...)
}

func (f *fixture) awaitAccount(name string, check func(v1alpha1.CloudAccountStatus) error) {
	f.t.Helper()
	f.eventually(func() error {
		a := account(name)
		if err := f.refresh(a); err != nil {
			return err
		}
		return check(a.Status)
	})
}

func (f *fixture) awaitOrphan(provider, service string) {
	f.t.Helper()
	f.awaitAccount(provider, func(s v1alpha1.CloudAccountStatus) error {
		if s.OrphanCount != 1 || !strings.Contains(s.Orphans[0], "/"+service+" ") {
			return fmt.Errorf("the orphans are %q; want one of %s", s.Orphans, service)
		}
		return nil
	})
}

func (f *fixture) awaitPhase(svc *corev1.Service, suffix string, phase v1alpha1.Phase) {
	f.t.Helper()
	f.eventually(func() error {
		rb, err := f.regional(svc, suffix)
		if err == nil && rb.Status.Phase != phase {
			return fmt.Errorf("%s is %s; want %s", rb.Name, rb.Status.Phase, phase)
		}
		return err
	})
}

func (f *fixture) awaitEvent(svc *corev1.Service, reason string) {
	f.t.Helper()
	f.eventually(func() error {
		var events corev1.EventList
		err := f.Client.List(f.ctx(), &events, client.InNamespace(svc.Namespace),
			client.MatchingFields{"involvedObject.name": svc.Name, "reason": reason})
		if err == nil && len(events.Items) == 0 {
			return fmt.Errorf("Service %s has no event %s", svc.Name, reason)
		}
		return err
	})
}

func (f *fixture) awaitGone(object client.Object) {
	f.t.Helper()
	f.eventually(f.Gone(f.ctx(), object))
}

// awaitPublished waits until the Service's status and its name hold the same
// addresses, and those are of exactly these regions. It returns them.
func (f *fixture) awaitPublished(svc *corev1.Service, regions ...string) []netip.Addr {
	f.t.Helper()
	slices.Sort(regions)
	var answer sandbox.Answer
	f.eventually(func() (err error) {
		if err := f.refresh(svc); err != nil {
			return err
		}
		if answer, err = f.Controller.Lookup(f.ctx(), sandbox.Hostname(svc.Namespace, svc.Name)); err != nil {
			return err
		}
		inStatus := statusEntries(svc)
		var inDNS, places []string
		for _, a := range answer.Addresses() {
			inDNS = append(inDNS, a.String())
			places = append(places, f.regionOf(a))
		}
		slices.Sort(inDNS)
		slices.Sort(inStatus)
		if err := equal("DNS holds", inDNS, inStatus); err != nil {
			return err
		}
		return equal("published in", slices.Compact(slices.Sorted(slices.Values(places))), regions)
	})
	return answer.Addresses()
}

func (f *fixture) regionOf(address netip.Addr) string {
	for _, b := range f.Balancers() {
		if slices.Contains(b.Addresses, address.String()) {
			return b.Provider + "/" + b.Region
		}
	}
	return "no balancer"
}

func (f *fixture) awaitTraffic(addresses []netip.Addr) {
	f.t.Helper()
	for _, a := range addresses {
		f.eventually(func() error {
			_, err := f.Get(f.ctx(), a, 80)
			return err
		})
	}
}

// awaitResyncs waits until the controller has read a cloud several more times. By then it has done
// whatever it was going to do there.
func (f *fixture) awaitResyncs(provider string) {
	f.t.Helper()
	f.eventually(f.Resynced(provider, 4))
}

func (f *fixture) wantNoWrites() {
	f.t.Helper()
	if writes := f.World.Writes(); len(writes) > 0 {
		f.t.Fatalf("the clouds were written to: %+v", writes)
	}
}
