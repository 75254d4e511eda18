package cli

import (
	"errors"
	"math"
	"net"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/miekg/dns"

	"github.com/spanlb/spanlb/e2e/internal/build"
	"github.com/spanlb/spanlb/e2e/internal/must"
	"github.com/spanlb/spanlb/e2e/internal/sandbox"
	"github.com/spanlb/spanlb/e2e/internal/wait"
)

const boston, galway = "10.1.0.0", "10.2.0.0"

// reached returns the provider that a client gets to. It takes the first record of the first type that has one.
func (s *shell) reached(t *testing.T, providers map[string]string, service, client string, types ...uint16) string {
	t.Helper()
	for _, qtype := range types {
		m := new(dns.Msg).SetQuestion(sandbox.Hostname("default", service)+".", qtype).SetEdns0(1232, false)
		m.IsEdns0().Option = []dns.EDNS0{
			&dns.EDNS0_SUBNET{Code: dns.EDNS0SUBNET, Family: 1, SourceNetmask: 24, Address: net.ParseIP(client)},
		}
		r, err := dns.Exchange(m, s.Controller.DNS)
		if must.OK(t, err); len(r.Answer) > 0 {
			return providers[dns.Field(r.Answer[0], 1)]
		}
	}
	return ""
}

func TestSteeringAndShares(t *testing.T) {
	t.Parallel()
	s := startWith(t, []string{
		"--dns-rate-limit=0", "--dns-client-ranges=" + boston + "/16=42.36,-71.06," + galway + "/16=53.27,-9.05",
	}, nbg, newark)
	spanlb := func(line string) result { return s.run(t, "", strings.Fields(line)...) }
	s.apply(t, service("near", "", "spanlb.dev/dns-routing: nearest"),
		service("split", "", "spanlb.dev/dns-weights: hetzner=1, linode=99"))
	s.ready(t, "near")
	s.ready(t, "split")
	providers := map[string]string{}
	for _, b := range s.Balancers() {
		for _, a := range b.Addresses {
			providers[a] = b.Provider
		}
	}
	goesTo := func(client, want string) func() error {
		return func() error {
			got := s.reached(t, providers, "near", client, dns.TypeAAAA, dns.TypeA)
			return wait.That(got == want, "%s goes to %q, want %s", client, got, want)
		}
	}
	wait.Eventually(t, goesTo(boston, "linode"))
	wait.Eventually(t, goesTo(galway, "hetzner"))
	s.awaitOutput(t, "explain near --client "+boston, "at 42.36,-71.06", "linode/us-east 100% 100%",
		"km another region is more than 500 km nearer", "no IPv6 address in linode/us-east")
	s.awaitOutput(t, "status split", "AAAAWithheld", "spanlb.dev/dns-aaaa: always")
	s.awaitOutput(t, "explain default/split -o json", `"ipv4Share": 0.99, "dualStackShare": 0.99`)
	must.OK(t, errors.Join(spanlb("explain nope").has(1, "no Service nope"),
		spanlb("explain near --client boston").has(1, "--client"),
		spanlb("explain near --client 10.9.0.1").has(0, "an unknown place", "--dns-geo-db"),
		spanlb("explain near --client 10.9.0.1 --dns-geo-db "+os.DevNull).has(1, "MMDB")))

	const queries = 2000
	for _, types := range [][]uint16{{dns.TypeA}, {dns.TypeAAAA, dns.TypeA}} {
		counts := map[string]float64{}
		for range queries {
			counts[s.reached(t, providers, "split", galway, types...)]++
		}
		if math.Abs(counts["linode"]/queries-0.99) > 0.02 { // Nine standard deviations.
			t.Errorf("asking for the types %v leads to %v", types, counts)
		}
	}
	s.apply(t, service("split", "", "spanlb.dev/dns-weights: hetzner=1, linode=99", "spanlb.dev/dns-aaaa: always"))
	s.awaitOutput(t, "explain split", "hetzner/nbg1 1% 100%", "linode/us-east 99% -")

	must.OK(t, spanlb("drain linode --wait").has(0, "linode is drained"))
	must.OK(t, errors.Join(goesTo(boston, "hetzner")(), spanlb("explain near").has(0, "it is drained")))
	must.OK(t, spanlb("drain hetzner --force").has(0))
	s.awaitOutput(t, "explain near", "is drained or loses its last node, but is answered")
	must.OK(t, errors.Join(spanlb("undrain hetzner").has(0), spanlb("undrain linode").has(0)))
	wait.Eventually(t, goesTo(boston, "linode"))

	// A retiring balancer must outlive its last answer, to whichever client.
	s.apply(t, service("near", "", "spanlb.dev/dns-routing: nearest", "spanlb.dev/regions: hetzner"))
	wait.Eventually(t, func() error {
		left := len(s.BalancersOf("near"))
		if err := goesTo(boston, "hetzner")(); err != nil && left < 2 {
			t.Fatalf("the balancer is deleted, but %v", err)
		}
		return wait.That(left == 1, "%d balancers", left)
	})

	account := build.YAML("spanlb.dev/v1alpha1", "CloudAccount", "site", "",
		"spec: {provider: static, regions: {a: {coordinates: '95,0'}}}")
	if err := s.Apply(t.Context(), account); err == nil || !strings.Contains(err.Error(), "want a latitude") {
		t.Errorf("a latitude of 95 gives %v", err)
	}
}

func TestSigningFollowsTheKeyFile(t *testing.T) {
	t.Parallel()
	binary, err := sandbox.BuildController()
	must.OK(t, err)
	dir := t.TempDir()
	keygen := func(zone, name string) result {
		offline := shell{binary: binary}
		return offline.run(t, "", "dnssec", "keygen", "--zone", zone, "--out", filepath.Join(dir, name))
	}
	old, next, keys := keygen(sandbox.Zone, "keys"), keygen(sandbox.Zone, "new"), filepath.Join(dir, "keys")
	must.OK(t, errors.Join(old.has(0, " IN DS "), keygen(sandbox.Zone, "keys").has(1, "exists"),
		keygen("example.net", "other").has(0)))
	if info, err := os.Stat(keys); err != nil || info.Mode().Perm() != 0o600 {
		t.Errorf("the key file is %v, %v", info, err)
	}

	s := startWith(t, []string{"--dnssec-key-file=" + keys})
	same := func(rr dns.RR, ds result) bool {
		cds, ok := rr.(*dns.CDS)
		return ok && strings.Contains(ds.out, strings.ToUpper(cds.Digest))
	}
	publishes := func(want ...result) func() error {
		return func() error {
			r, err := dns.Exchange(new(dns.Msg).SetQuestion(sandbox.Zone+".", dns.TypeCDS), s.Controller.DNS)
			return wait.That(err == nil && slices.EqualFunc(r.Answer, want, same), "got %v, %v; want %v", r, err, want)
		}
	}
	wait.Eventually(t, publishes(old))
	both := must.Read(t, keys) + must.Read(t, filepath.Join(dir, "new"))
	must.OK(t, os.Rename(filepath.Join(dir, "other"), keys))
	wait.Eventually(t, func() error {
		metrics, err := s.Controller.Scrape(t.Context())
		return errors.Join(err, result{out: metrics}.has(0, `spanlb_dns_load_failing{source="dnssec-keys"} 1`))
	})
	must.OK(t, publishes(old)())
	must.OK(t, os.WriteFile(keys, []byte(both), 0o600))
	wait.Eventually(t, publishes(old, next))
	must.OK(t, s.run(t, "", "dnssec", "ds", keys).has(0, strings.TrimSpace(old.out), strings.TrimSpace(next.out)))
}
