package catalog

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/spanlb/spanlb/dnsname/internal/probe"
	"github.com/spanlb/spanlb/dnsname/internal/records"
	"github.com/spanlb/spanlb/regions/v1alpha1"
)

const suffix = "c1.eu.lb.example.com"

func published(service, region string, ips ...string) *v1alpha1.RegionalBalancer {
	rb := &v1alpha1.RegionalBalancer{
		ObjectMeta: metav1.ObjectMeta{Namespace: "default", Name: service + "-" + region},
		Spec: v1alpha1.RegionalBalancerSpec{
			Service: service, Provider: "hetzner", Region: region,
			DNS: v1alpha1.DNS{Hostname: service + ".default." + suffix, TTL: 30},
		},
	}
	rb.Status.Phase, rb.Status.HealthyTargets = v1alpha1.Published, 1
	for _, ip := range ips {
		rb.Status.Addresses = append(rb.Status.Addresses, v1alpha1.Address{IP: ip})
	}
	return rb
}

func TestOnlyChangesArePassedOn(t *testing.T) {
	c := New(suffix, probe.Ranges{}, time.Second)
	var got []string
	c.Subscribe(func(s records.Set) {
		got = append(got, fmt.Sprint(strings.TrimSuffix(s.Name, ".default."+suffix), s.Flat()))
	})
	expect := func(step string, want ...string) {
		t.Helper()
		if diff := cmp.Diff(want, got); diff != "" {
			t.Errorf("%s (-want +got):\n%s", step, diff)
		}
		got = nil
	}
	put := func(rb *v1alpha1.RegionalBalancer) {
		t.Helper()
		if err := c.Put(rb); err != nil {
			t.Fatal(err)
		}
	}

	a := published("web", "a", "::ffff:192.0.2.1", "0.0.0.0", "lb.example.net", "fe80::1%eth0")
	b := published("web", "b", "192.0.2.2")
	b.Status.Phase = v1alpha1.Ready
	put(a)
	put(b)
	expect("one published, with unusable addresses", "web[192.0.2.1]", "a.hetzner.web[192.0.2.1]")

	b.Status.Phase = v1alpha1.Published
	put(b)
	expect("a second", "web[192.0.2.1 192.0.2.2]", "b.hetzner.web[192.0.2.2]")

	a.Status.Phase, a.Status.HealthyTargets, a.DeletionTimestamp = v1alpha1.Lingering, 5, &metav1.Time{}
	put(a)
	expect("lingering and terminating")

	a.Status.Phase = v1alpha1.Draining
	put(a)
	expect("draining", "web[192.0.2.2]", "a.hetzner.web[]")

	c.Remove(client.ObjectKeyFromObject(b))
	expect("deleted", "web[]", "b.hetzner.web[]")
	if len(c.services)+len(c.hostnames) > 0 {
		t.Errorf("left behind: %v, %v", c.services, c.hostnames)
	}
}

func TestABalancerGetsOnlyItsOwnServicesName(t *testing.T) {
	for name, edit := range map[string]func(*v1alpha1.RegionalBalancer){
		"another namespace": func(rb *v1alpha1.RegionalBalancer) { rb.Namespace = "tenant" },
		"another zone": func(rb *v1alpha1.RegionalBalancer) {
			rb.Spec.DNS.Hostname = "web.default.c1.eu.example.org"
		},
		"a region's name": func(rb *v1alpha1.RegionalBalancer) { *rb = *published("a.hetzner.web", "a", "192.0.2.1") },
	} {
		c, rb := New(suffix, probe.Ranges{}, time.Second), published("web", "a", "192.0.2.1")
		edit(rb)
		if err := c.Put(rb); err == nil || len(c.Hostnames()) > 0 {
			t.Errorf("%s: got error %v and names %v", name, err, c.Hostnames())
		}
	}
}

func TestPrivateAddressStaysOutOfAPublicAnswer(t *testing.T) {
	c := New(suffix, probe.Ranges{}, time.Second)
	private := published("web", "a", "10.0.0.1")
	private.Status.Applied = &v1alpha1.Access{Internal: true}
	for _, step := range []struct {
		rb   *v1alpha1.RegionalBalancer
		want string
	}{{private, "[10.0.0.1]"}, {published("web", "b", "192.0.2.2"), "[192.0.2.2]"}} {
		if err := c.Put(step.rb); err != nil {
			t.Fatal(err)
		}
		if set, _ := c.Lookup(step.rb.Spec.DNS.Hostname); fmt.Sprint(set.Flat()) != step.want {
			t.Errorf("the answer is %v; want %s", set.Flat(), step.want)
		}
	}
}

func TestAVIPIsNotProbedFromInsideTheCluster(t *testing.T) {
	for _, test := range []struct {
		mode             corev1.LoadBalancerIPMode
		inCluster, wants bool
	}{{"VIP", true, false}, {"VIP", false, true}, {"Proxy", true, true}} {
		c, rb := New(suffix, probe.Ranges{}, time.Second), published("web", "a", "192.0.2.1")
		c.SkipVIPs, rb.Status.Addresses[0].Mode = test.inCluster, test.mode
		rb.Spec.DNS.Probe = &v1alpha1.Probe{Protocol: "TCP", Port: 80}
		if err := c.Put(rb); err != nil {
			t.Fatal(err)
		}
		m := c.services[rb.Spec.DNS.Hostname].members[client.ObjectKeyFromObject(rb)]
		if probed := m.probe.Protocol != ""; probed != test.wants {
			t.Errorf("%+v: probed is %v", test, probed)
		}
	}
}
