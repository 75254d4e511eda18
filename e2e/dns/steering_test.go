//go:build interop

package dns

import (
	"bytes"
	"net"
	"net/netip"
	"sync"
	"testing"
	"time"

	"github.com/maxmind/mmdbwriter"
	"github.com/maxmind/mmdbwriter/mmdbtype"
	"github.com/miekg/dns"

	"github.com/spanlb/spanlb/e2e/internal/build"
	"github.com/spanlb/spanlb/e2e/internal/controlplane"
	"github.com/spanlb/spanlb/e2e/internal/must"
	"github.com/spanlb/spanlb/e2e/internal/wait"
	"github.com/spanlb/spanlb/regions/v1alpha1"
)

// The addresses that clients send from. The database has a /16 for each city.
const boston, galway, unplaced, munich = "127.10.0.1", "127.11.0.1", "127.12.0.1", "127.13.0.1"

// Unbound's lines for sending client subnets to every server.
const withSubnets = `module-config: "subnetcache validator iterator"
  send-client-subnet: 127.0.0.0/8`

func writeCities(t *testing.T) string {
	t.Helper()
	tree, err := mmdbwriter.New(mmdbwriter.Options{
		DatabaseType: "Test-City", Description: map[string]string{"en": "test"}, IncludeReservedNetworks: true,
	})
	must.OK(t, err)
	for cidr, at := range map[string][2]mmdbtype.Float64{
		boston + "/16": {42.36, -71.06}, "2001:db8:b000::/36": {42.36, -71.06},
		galway + "/16": {53.27, -9.05}, "2001:db8:a000::/36": {53.27, -9.05},
		munich + "/16": {48.14, 11.58},
	} {
		_, network, err := net.ParseCIDR(cidr)
		must.OK(t, err)
		must.OK(t, tree.Insert(network, mmdbtype.Map{"location": mmdbtype.Map{"latitude": at[0], "longitude": at[1]}}))
	}
	var db bytes.Buffer
	_, err = tree.WriteTo(&db)
	must.OK(t, err)
	return must.Write(t, t.TempDir(), "city.mmdb", db.String())
}

// share gives another Service a balancer with this one's addresses and probe.
func (r *region) share(service string, d v1alpha1.DNS) *region {
	r.t.Helper()
	other := *r
	other.rb = &v1alpha1.RegionalBalancer{
		ObjectMeta: build.Meta("default", service+"-"+r.rb.Spec.Region), Spec: r.rb.Spec,
	}
	d.Hostname, d.Probe = named(service), r.rb.Spec.DNS.Probe
	other.rb.Spec.Service, other.rb.Spec.DNS = service, d
	must.OK(r.t, r.cp.Client.Create(r.t.Context(), other.rb))
	other.update(func(s *v1alpha1.RegionalBalancerStatus) { *s = *r.rb.Status.DeepCopy() })
	return &other
}

func named(service string) string { return service + ".default." + suffix }

// steer makes the region's Service a steered one.
func (r *region) steer(coordinates string, ttl int32) *region {
	r.t.Helper()
	d := &r.rb.Spec.DNS
	d.Nearest, d.AAAAFromAll, d.Coordinates, d.TTL = true, true, coordinates, ttl
	must.OK(r.t, r.cp.Client.Update(r.t.Context(), r.rb))
	return r
}

// ask is lookup for a client, with the DO flag. The client is an address to send from, or a subnet to name in the
// query. An answer with the AD flag begins with "secure".
func ask(server, client, name string, qtype uint16) string {
	q := new(dns.Msg).SetQuestion(dns.Fqdn(name), qtype).SetEdns0(1232, true)
	c := dns.Client{Dialer: &net.Dialer{Timeout: 10 * time.Second}, Timeout: 10 * time.Second}
	if subnet, err := netip.ParsePrefix(client); err == nil {
		option := &dns.EDNS0_SUBNET{
			Code: dns.EDNS0SUBNET, Family: 1, SourceNetmask: uint8(subnet.Bits()), Address: subnet.Addr().AsSlice(),
		}
		if subnet.Addr().Is6() {
			option.Family = 2
		}
		q.IsEdns0().Option = []dns.EDNS0{option}
	} else {
		c.Dialer.LocalAddr = &net.UDPAddr{IP: net.ParseIP(client)}
	}
	r, _, err := c.Exchange(q, server+":53")
	if err == nil && r.Truncated {
		c.Net, c.Dialer.LocalAddr = "tcp", &net.TCPAddr{IP: net.ParseIP(client)}
		r, _, err = c.Exchange(q, server+":53")
	}
	if err != nil {
		return err.Error()
	}
	if r.AuthenticatedData {
		return "secure " + summary(r, qtype)
	}
	return summary(r, qtype)
}

func TestSteeringThroughUnbound(t *testing.T) {
	t.Parallel()
	const (
		root, server, resolver    = "127.0.54.1", "127.0.54.2", "127.0.54.3"
		newark, london, nuremberg = "127.0.65.1", "127.0.65.2", "127.0.65.3"
		all                       = newark + " " + london + " " + nuremberg
	)
	cp := controlplane.ForTest(t)
	var steered, plain []*region
	for _, site := range []struct{ name, ip, coordinates string }{
		{"newark", newark, "40.74,-74.17"}, {"london", london, "51.51,-0.13"}, {"nuremberg", nuremberg, "49.45,11.08"},
	} {
		r := publish(t, cp, "static", site.name, site.ip).steer(site.coordinates, 3600)
		steered = append(steered, r.share("steered", v1alpha1.DNS{}).steer(site.coordinates, 1))
		plain = append(plain, r.share("plain", v1alpha1.DNS{TTL: 1}))
	}
	spanlb := runServer(t, readOnlyKubeconfig(t, cp), server+":53", "--dns-nameservers", "ns1."+zone+"="+server,
		"--dns-geo-db", writeCities(t))
	awaitA(t, server+":53", web, all)
	runRoot(t, root, server)
	runUnbound(t, resolver, root, withSubnets, "outgoing-interface: "+munich)

	expect := func(client, want string) {
		t.Helper()
		for _, name := range []string{web, www} {
			if got := ask(resolver, client, name, dns.TypeA); got != want {
				t.Errorf("%s gets %q for %s, want %q", client, got, name, want)
			}
		}
	}
	t.Log("Clients that opt out or cannot be placed ask first, and their answers must not reach the others")
	expect("0.0.0.0/0", nuremberg) // by the resolver's address
	expect("::/0", nuremberg)
	expect(unplaced, all)
	expect("2001:db8:c000::/56", all)
	expect("127.10.0.0/15", newark) // wider than the database's network
	if got := ask(resolver, boston, web, dns.TypeAAAA); got != "NOERROR" {
		t.Errorf("AAAA is %q, want none", got)
	}
	expect(boston, newark)
	expect(galway, london)
	expect("2001:db8:b000::/56", newark)
	expect("2001:db8:a000::/56", london)

	// settle waits for the answers of the Service with steering and of the one without, and logs how long each took.
	settle := func(event, client, nearest, rest string) {
		t.Helper()
		began := time.Now()
		var wg sync.WaitGroup
		for service, want := range map[string]string{"steered": nearest, "plain": rest} {
			wg.Go(func() {
				var took []float64
				for _, at := range []string{server, resolver} {
					if err := wait.For(t.Context(), func() error {
						got := ask(at, client, named(service), dns.TypeA)
						return wait.That(got == want, "%s: %s says %q for %s, want %q", event, at, got, service, want)
					}); err != nil {
						t.Error(err)
					}
					took = append(took, time.Since(began).Seconds())
				}
				t.Logf("%s: %s takes %.1f s at the server, %.1f s at Unbound", event, service, took[0], took[1])
			})
		}
		wg.Wait()
	}
	settle("Boston asks", boston, newark, all)
	steered[0].close()
	settle("Newark fails its probes", boston, london, london+" "+nuremberg)
	steered[0].open()
	settle("Newark is back", boston, newark, all)
	settle("Galway asks", galway, london, all)
	for _, r := range []*region{steered[1], plain[1]} {
		r.update(func(s *v1alpha1.RegionalBalancerStatus) {
			s.Drain = &v1alpha1.DrainStatus{Cause: v1alpha1.ByRegionDrain, State: v1alpha1.DrainWithdrawing}
		})
	}
	settle("London is drained", galway, nuremberg, newark+" "+nuremberg)
	steered[2].drain()
	plain[2].drain()
	settle("Nuremberg retires", galway, newark, newark)

	t.Log("With the server gone, the one cache still tells the clients apart, and serves their neighbours")
	spanlb.Kill()
	expect("127.10.200.1", newark)
	expect("127.11.200.1", london)
	expect("127.12.200.1", all)
	expect("2001:db8:bfff::/56", newark)
	expect("2001:db8:afff::/56", london)
}
