//go:build interop

package dns

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/miekg/dns"

	"github.com/spanlb/spanlb/e2e/internal/controlplane"
	"github.com/spanlb/spanlb/regions/v1alpha1"
)

const (
	signedRoot     = "127.0.55.1"
	westIP, eastIP = "127.0.66.1", "127.0.66.2"
	// noData is a missing type and, by compact denial, also a missing name.
	noData = "NOERROR"
)

// signedZone is two replicas under a signed parent.
type signedZone struct {
	replicas  [2]replica
	west      *region
	ds        *dns.DS
	resolvers int
	// warm has the resolvers that may still hold keys or a DS from an earlier stage. Both have a TTL of an hour.
	warm []validator
}

func runSignedZone(t *testing.T, key zoneKey) *signedZone {
	t.Helper()
	cp := controlplane.ForTest(t)
	z := &signedZone{replicas: [2]replica{{"127.0.55.2", t.TempDir()}, {"127.0.55.3", t.TempDir()}}}
	z.west = publish(t, cp, "static", "west", westIP, "2001:db8::1").steer("40.74,-74.17", 1)
	east := publish(t, cp, "static", "east", eastIP, "2001:db8::2").steer("51.51,-0.13", 1)
	for _, r := range []*region{z.west, east} {
		r.share("plain", v1alpha1.DNS{TTL: 1})
		r.share("weighted", v1alpha1.DNS{TTL: 1, Weight: new(int32(1))})
	}
	east.share("v4", v1alpha1.DNS{TTL: 1}).
		update(func(s *v1alpha1.RegionalBalancerStatus) { s.Addresses = s.Addresses[:1] })
	kubeconfig := readOnlyKubeconfig(t, cp)
	for _, r := range z.replicas {
		r.writeKeys(t, key)
		runServer(t, kubeconfig, r.ip+":53", "--dnssec-key-file", r.keyFile(),
			"--dns-nameservers", fmt.Sprintf("ns1.%s=%s,ns2.%[1]s=%[3]s", zone, z.replicas[0].ip, z.replicas[1].ip),
			"--dns-client-ranges=127.10.0.0/16=static/west", "--dns-client-ranges=127.11.0.0/16=53.27,-9.05")
		awaitA(t, r.ip+":53", named("plain"), westIP+" "+eastIP)
	}
	runRoot(t, signedRoot, z.replicas[0].ip, z.replicas[1].ip)
	setDS(t, signedRoot, dsOf(t, signedRoot, "customer.example."))
	return z
}

func (z *signedZone) setDS(t *testing.T, key zoneKey) {
	t.Helper()
	z.ds = key.ds
	setDS(t, signedRoot, z.ds)
}

func (z *signedZone) unbound(t *testing.T, lines ...string) validator {
	t.Helper()
	z.resolvers++
	return validatingUnbound(t, fmt.Sprint("127.0.56.", z.resolvers), signedRoot, lines...)
}

// check asks delv and a new Unbound for each replica, a new Unbound that uses both, and the warm ones.
func (z *signedZone) check(t *testing.T, stage string) {
	t.Helper()
	t.Log(stage)
	z.warm = append(z.warm, z.unbound(t))
	var delvs []validator
	for i, r := range z.replicas {
		delvs = append(delvs, delv(t, r.ip, z.ds))
		z.warm = append(z.warm, z.unbound(t, "do-not-query-address: "+z.replicas[1-i].ip))
	}
	for _, v := range slices.Concat(delvs, z.warm) {
		v.validates(t,
			question{boston, named("plain"), dns.TypeA, westIP + " " + eastIP},
			question{boston, web, dns.TypeA, westIP},
			question{galway, web, dns.TypeA, eastIP},
			question{galway, "wEb.DeFault." + strings.ToUpper(suffix), dns.TypeAAAA, "2001:db8::2"},
			question{boston, web, dns.TypeTXT, noData},
			question{boston, "default." + suffix, dns.TypeA, noData},
			// No cache has this name yet, so a warm resolver meets new signatures with the keys that it holds.
			question{boston, named(fmt.Sprint("Missing", z.resolvers)), dns.TypeA, noData},
		)
		if got := v.ask(boston, named("weighted"), dns.TypeA); got != "secure "+westIP && got != "secure "+eastIP {
			t.Errorf("%s: the weighted answer is %q", v, got)
		}
	}
	for _, v := range z.warm {
		v.validates(t, question{boston, www, dns.TypeA, westIP}, question{galway, www, dns.TypeA, eastIP})
	}
	if t.Failed() {
		t.FailNow()
	}
}

// waitAnHour leaves only the resolvers that filled their caches at the last stage.
func (z *signedZone) waitAnHour() { z.warm = z.warm[len(z.warm)-3:] }

// The stages are those of docs/dnssec.md.
func TestDNSSECThroughARollover(t *testing.T) {
	t.Parallel()
	old, next, third := keygen(t), keygen(t), keygen(t)
	z := runSignedZone(t, old)
	one, two := z.replicas[0], z.replicas[1]
	if got := z.unbound(t).ask(boston, www, dns.TypeA); got != westIP {
		t.Errorf("before the parent has a DS the answer is %q, want one without the AD flag", got)
	}

	z.setDS(t, old)
	z.check(t, "The first key")
	stale := z.warm[0]
	one.signWith(t, old, next)
	z.check(t, "One replica has both keys")
	two.signWith(t, old, next)
	z.check(t, "Both replicas have both keys")
	z.waitAnHour()
	z.setDS(t, next)
	z.check(t, "The parent has the new DS")
	z.waitAnHour()
	one.signWith(t, next)
	z.check(t, "One replica has dropped the old key")
	two.signWith(t, next)
	z.check(t, "Both have dropped it")

	t.Log("The old key no longer validates: cached, as the parent's DS, or as delv's anchor")
	z.setDS(t, old)
	for _, v := range []validator{stale, z.unbound(t)} {
		if got := v.ask(boston, "west.static."+web, dns.TypeA); got != "SERVFAIL" {
			t.Errorf("%s answers %q", v, got)
		}
	}
	if got := delv(t, one.ip, old.ds).ask(boston, web, dns.TypeA); !strings.Contains(got, "broken trust chain") {
		t.Errorf("delv answers %q", got)
	}

	z.setDS(t, next)
	one.signWith(t, old, next, third)
	two.signWith(t, third, next, old)
	z.check(t, "Three keys")
	t.Run("rare queries", func(t *testing.T) { z.rareQueries(t, keyTags(old, next, third)) })
	t.Run("cached denials", z.cachedDenials)
	t.Run("NXDOMAIN", z.nxdomain)
}
