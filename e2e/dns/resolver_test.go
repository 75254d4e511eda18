//go:build interop

package dns

import (
	"fmt"
	"testing"

	"github.com/miekg/dns"

	"github.com/spanlb/spanlb/e2e/internal/controlplane"
)

const (
	rootIP    = "127.0.53.1"
	spanlbIP  = "127.0.53.2"
	unboundIP = "127.0.53.3"
	knotIP    = "127.0.53.4"
	nsdIP     = "127.0.53.5"

	www = "www.customer.example"
)

// runRoot serves the delegation to spanlb's servers and the customer's zone. It signs both zones, and takes updates.
func runRoot(t *testing.T, ip string, servers ...string) {
	t.Helper()
	const head = "$TTL 3600\n@ SOA root.example. hostmaster.example. 1 3600 600 86400 5\n@ NS root.example.\n"
	root := head + "root.example. A " + ip + "\ncustomer.example. NS root.example.\n"
	for i, server := range servers {
		root += fmt.Sprintf("%[1]s. NS ns%[2]d.%[1]s.\nns%[2]d.%[1]s. A %[3]s\n", zone, i+1, server)
	}
	runKnot(t, ip, map[string]string{"root": root, "customer": head + "www CNAME " + web + ".\n"}, `
acl:
  - id: update
    address: 127.0.0.0/8
    action: update
zone:
  - domain: .
    file: root
    dnssec-signing: on
    acl: update
  - domain: customer.example
    file: customer
    dnssec-signing: on
`)
	awaitA(t, ip+":53", "root.example", ip)
	eventually(t, web+".", func() string { return lookup(ip+":53", www, dns.TypeCNAME) })
}

func TestResolverAndSecondaries(t *testing.T) {
	t.Parallel()
	const both, resolver = "127.0.64.1 127.0.64.2", unboundIP + ":53"
	cp := controlplane.ForTest(t)
	nbg := publish(t, cp, "hetzner", "nbg1", "127.0.64.1", "2001:db8::1")
	east := publish(t, cp, "linode", "us-east", "127.0.64.2")
	runServer(t, readOnlyKubeconfig(t, cp), spanlbIP+":53", "--dns-nameservers", "ns1."+zone+"="+spanlbIP,
		"--dns-transfer-key-file", write(t, t.TempDir(), "key", "hmac-sha256:k:%s\n", secret),
		"--dns-transfer-to=127.0.0.0/8", "--dns-notify", knotIP+","+nsdIP)
	awaitA(t, spanlbIP+":53", web, both)

	runRoot(t, rootIP, spanlbIP)
	runUnbound(t, unboundIP, rootIP)
	runNSDSecondary(t, nsdIP, spanlbIP)
	// The refresh interval is an hour, so only NOTIFY can update this secondary.
	runKnot(t, knotIP, nil, `
remote:
  - id: spanlb
    address: `+spanlbIP+`
    key: k
acl:
  - id: notify
    key: k
    action: notify
zone:
  - domain: `+zone+`
    master: spanlb
    acl: notify
    refresh-min-interval: 1h
`)
	expect := func(qtype uint16, want string) {
		t.Helper()
		for server, name := range map[string]string{
			resolver: www, knotIP + ":53": web, nsdIP + ":53": web,
		} {
			took := eventually(t, want, func() string { return lookup(server, name, qtype) })
			t.Logf("%s says %s after %s", server, want, took)
		}
	}

	expect(dns.TypeA, both)
	expect(dns.TypeAAAA, "2001:db8::1")
	awaitA(t, resolver, "nbg1.hetzner."+web, "127.0.64.1")
	awaitA(t, resolver, "default."+suffix, "NOERROR")
	awaitA(t, resolver, "other.default."+suffix, "NXDOMAIN")

	nbg.close()
	expect(dns.TypeA, "127.0.64.2")
	expect(dns.TypeAAAA, "NOERROR")

	nbg.open()
	east.drain()
	expect(dns.TypeA, "127.0.64.1")
}
