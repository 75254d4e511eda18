package aws

import (
	"cmp"
	"net/netip"
	"strings"
	"testing"
	"time"

	"github.com/spanlb/spanlb/e2e/internal/sim"
	awssim "github.com/spanlb/spanlb/e2e/internal/sim/aws"
	"github.com/spanlb/spanlb/providers"
)

const legacyUID = "01234567-89ab-cdef-0123-456789abcdef"

// legacy makes the legacy cloud provider's balancer for a spec, and sets the spec to adopt it.
func (w *world) legacy(spec *providers.Spec, l awssim.Legacy) providers.Outcome {
	l.Namespace, l.Name, l.UID, l.Ports = "default", "web", legacyUID, []awssim.LegacyPort{{Port: 80, NodePort: 30080}}
	spec.Adopt = []string{w.region.AddLegacyClassic(l)}
	address := only(w.t, w.cloud.Balancers(), func(sim.Balancer) bool { return true }).Addresses[0]
	return providers.Outcome{Balancer: providers.Balancer{
		Name: spec.Adopt[0], Addresses: []providers.Address{{IP: netip.MustParseAddr(address)}},
	}}
}

func TestClassicAdoptionAndHandBackInterruptNothing(t *testing.T) {
	w := newWorld(t)
	cert := must(w.region.AddCertificate("shop.example.com"))(t)
	const policy = "ELBSecurityPolicy-TLS-1-2-2017-01"
	spec := w.classicWeb("proxy-protocol=*", "ssl-cert="+cert, "ssl-negotiation-policy="+policy)
	before := w.legacy(spec, awssim.Legacy{Proxy: true, Certificate: cert, SSLPolicy: policy})
	old := w.region.State().ClassicBalancers[0]
	spec.Adopt = []string{strings.ToUpper(old.DNSName) + "."}
	stop := w.traffic(url(before, "https", 80))
	w.watchAdmission(before)
	equal(t, "id", w.serve(spec).ID, old.ID)
	lb := w.classic(spec)
	equal(t, "listeners", lb.Listeners, old.Listeners)
	equal(t, "policies", lb.Policies, old.Policies)
	equal(t, "groups", lb.Groups, old.Groups)
	equal(t, "the legacy tag", lb.Tags["kubernetes.io/service-name"], "")

	w.handBack(spec, legacyUID)
	stop()
	equal(t, "tags", w.classic(spec).Tags, old.Tags)
	equal(t, "listed", must(w.driver.List(t.Context(), query(ireland)))(t), nil)
}

func TestAnAdoptedClassicGoesWithItsGroupAfterAnyCrash(t *testing.T) {
	atEveryWrite(t, func(w *world, crash func(*providers.Spec) bool) bool {
		groups := len(w.region.State().SecurityGroups)
		spec := w.classicWeb()
		before := w.legacy(spec, awssim.Legacy{})
		w.WaitReply(url(before, "http", 80), "a")
		w.watchAdmission(before)
		crashed := crash(spec)
		w.SetHooks(sim.Hooks{})
		w.removeAll(spec)
		equal(w.t, "balancers and groups", []int{len(w.cloud.Balancers()), len(w.region.State().SecurityGroups)},
			[]int{0, groups})
		return crashed
	})
}

func TestClassicAdoptionLeavesTheUsersGroups(t *testing.T) {
	for _, key := range []string{"security-groups", "extra-security-groups"} {
		t.Run(key, func(t *testing.T) {
			w := newWorld(t)
			spec := w.classicWeb()
			before := w.legacy(spec, awssim.Legacy{})
			w.WaitReply(url(before, "http", 80), "a")
			group := w.region.State().ClassicBalancers[0].Groups[0]
			w.annotateClassic(spec, key+"=k8s-elb-"+before.Name)
			w.watchAdmission(before)
			w.serve(spec)
			w.SetHooks(sim.Hooks{})
			w.removeAll(spec)
			equal(t, "the group's owner", w.securityGroup(group).Tags["spanlb-id"], "")
		})
	}
}

func TestClassicAdoptionIsRefused(t *testing.T) {
	for words, c := range map[string]struct {
		legacy awssim.Legacy
		edit   func(*providers.Spec)
		reason string
	}{
		"is internal":          {legacy: awssim.Legacy{Internal: true}},
		"PROXY header":         {legacy: awssim.Legacy{Proxy: true}},
		"HTTP-80 to HTTP":      {legacy: awssim.Legacy{BackendProtocol: "http"}},
		"open its port 80":     {legacy: awssim.Legacy{SourceRanges: ranges("192.0.2.0/24")}},
		"is of type classic":   {edit: func(s *providers.Spec) { s.Options = nil }},
		"is another cluster's": {legacy: awssim.Legacy{Cluster: "other"}, reason: providers.ReasonNotOwned},
		"default/web": {
			edit: func(s *providers.Spec) { s.Owner.Service = "intruder" }, reason: providers.ReasonNotOwned,
		},
	} {
		t.Run(words, func(t *testing.T) {
			w := newWorld(t)
			w.account.Options["cluster-name"] = cluster
			w.restart()
			spec := w.classicWeb()
			if w.legacy(spec, c.legacy); c.edit != nil {
				c.edit(spec)
			}
			w.refused(spec, cmp.Or(c.reason, providers.ReasonAdoptionFailed), words)
			w.noWrites()
		})
	}
}

func TestAClassicThatSpanlbMadeIsNotHandedBack(t *testing.T) {
	w := newWorld(t)
	w.account.Options["cluster-name"] = cluster
	w.restart()
	spec := w.classicWeb()
	w.settle(spec)
	w.ResetRequests()
	w.refusal(providers.ReasonUnsupportedSetting, "Service's UID", func() error {
		return w.driver.(providers.HandBacker).HandBack(t.Context(), *spec, legacyUID)
	})
	w.noWrites()
}

func TestAClassicBalancerWhoseTagsWereRemovedKeepsItsParts(t *testing.T) {
	w := newWorld(t)
	spec := w.classicWeb()
	w.serve(spec)
	w.region.Edit(func(s *awssim.State) { clear(classicIn(s, spec.ID).Tags) })
	w.ResetRequests()
	w.refusal(providers.ReasonNotOwned, "uses its security group", func() error {
		spec.Since = time.Now()
		return w.driver.Delete(t.Context(), *spec)
	})
	w.noWrites()
}
