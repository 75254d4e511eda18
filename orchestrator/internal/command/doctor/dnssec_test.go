package doctor

import (
	"bytes"
	"context"
	"encoding/base64"
	"errors"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/miekg/dns"
)

func TestTheDSIsComparedWithTheKeys(t *testing.T) {
	const zone, cluster = "lb.example.com.", "c1.eu.lb.example.com."
	newKey := func(name string, flags uint16, fill byte) *dns.DNSKEY {
		return &dns.DNSKEY{
			Hdr:   dns.RR_Header{Name: name, Rrtype: dns.TypeDNSKEY, Class: dns.ClassINET},
			Flags: flags, Protocol: 3, Algorithm: dns.ECDSAP256SHA256,
			PublicKey: base64.StdEncoding.EncodeToString(bytes.Repeat([]byte{fill}, 64)),
		}
	}
	a, b, zoneSigning := newKey(zone, 257, 1), newKey(zone, 257, 2), newKey(zone, 256, 3)
	ds := func(key *dns.DNSKEY) *dns.DS { return key.ToDS(dns.SHA256) }
	tag := func(key *dns.DNSKEY) string { return fmt.Sprint("key ", key.KeyTag()) }
	wrongDigest, wrongTag, wrongAlgorithm, unknownDigest := ds(a), ds(a), ds(a), ds(a)
	wrongDigest.Digest, wrongTag.KeyTag, wrongAlgorithm.Algorithm = ds(b).Digest, 1, dns.RSASHA256
	unknownDigest.DigestType = 200
	const ok, unchecked = "ok: lb.example.com is signed, and its parent has a DS for ", "warn: the DS was not checked"
	addA := fmt.Sprintf("parent zone: lb.example.com. DS %d 13 2 %s$", a.KeyTag(), ds(a).Digest)
	failing := func(qtype uint16) func(string, *dns.Msg) {
		return func(_ string, reply *dns.Msg) {
			if reply.Question[0].Qtype == qtype {
				reply.Rcode, reply.Answer = dns.RcodeServerFailure, nil
			}
		}
	}
	// validating is a resolver that finds the chain broken at a name.
	validating := func(broken string) func(string, *dns.Msg) {
		return func(_ string, reply *dns.Msg) {
			if !reply.CheckingDisabled && dns.IsSubDomain(broken, reply.Question[0].Name) {
				reply.Rcode, reply.Answer = dns.RcodeServerFailure, nil
			}
		}
	}
	ownServer := func(_ string, reply *dns.Msg) {
		if reply.RecursionAvailable, reply.Authoritative = false, true; len(reply.Answer) == 0 {
			soa, _ := dns.NewRR(zone + " SOA ns1.example.com. hostmaster.example.com. 1 1 1 1 1")
			reply.Ns = []dns.RR{soa}
		}
	}
	for name, test := range map[string]struct {
		records []dns.RR
		edit    func(network string, reply *dns.Msg)
		// want matches the only finding, as "result: message; next: step".
		want string
	}{
		"unsigned":                {},
		"unsigned, at its server": {edit: ownServer},
		"a match": {
			records: []dns.RR{a, zoneSigning, ds(a), a.ToDS(dns.SHA384)}, want: ok + tag(a) + "$",
		},
		"a new key": {
			records: []dns.RR{a, b, ds(a)}, want: ok + tag(a) + "; there is no DS yet for " + tag(b) + "$",
		},
		"an old DS": {
			records: []dns.RR{b, ds(a), ds(b)}, want: ok + tag(b) + "; the DS for " + tag(a) + " matches no key$",
		},
		"no DS":             {records: []dns.RR{a, zoneSigning}, want: "warn: .*no usable DS.*" + addA},
		"an unknown digest": {records: []dns.RR{a, unknownDigest}, want: "warn: .*no usable DS"},
		"at its server":     {records: []dns.RR{a}, edit: ownServer, want: "warn: .*its own server.*--resolver"},
		"no key": {
			records: []dns.RR{ds(a), a.ToDS(dns.SHA1)}, edit: validating(zone),
			want: "fail: .*DS for " + tag(a) + ", but lb.example.com is not signed.*SERVFAIL.*remove that DS",
		},
		"another key": {
			records: []dns.RR{a, ds(b)}, edit: validating(zone), want: "fail: .*DS for " + tag(b) + ".*" + addA,
		},
		"a wrong digest":    {records: []dns.RR{a, wrongDigest}, want: "fail: "},
		"a wrong tag":       {records: []dns.RR{a, wrongTag}, want: "fail: "},
		"a wrong algorithm": {records: []dns.RR{a, wrongAlgorithm}, want: "fail: "},
		"broken below a zone that works": {
			records: []dns.RR{ds(newKey(cluster, 257, 1))}, edit: validating(cluster),
			want: "fail: .*c1.eu.lb.example.com is not signed",
		},
		"the DS lookup fails": {
			records: []dns.RR{a, ds(a)}, edit: failing(dns.TypeDS), want: unchecked + ".*DS records.*SERVFAIL",
		},
		"the key lookup fails": {
			records: []dns.RR{a, ds(a)}, edit: failing(dns.TypeDNSKEY), want: unchecked + ".*DNSKEY records of lb",
		},
		"the parent's server refers": {
			records: []dns.RR{ds(a)}, want: unchecked + ".*refers",
			edit: func(_ string, reply *dns.Msg) { reply.RecursionAvailable = false },
		},
		"truncated over UDP": {
			records: []dns.RR{a, ds(a)}, want: ok + tag(a),
			edit: func(network string, reply *dns.Msg) {
				if network == "udp" {
					reply.Truncated, reply.Answer = true, nil
				}
			},
		},
		"truncated over TCP too": {
			want: unchecked + ".*truncated", edit: func(_ string, reply *dns.Msg) { reply.Truncated = true },
		},
	} {
		t.Run(name, func(t *testing.T) {
			records := []string{zone + " NS ns1.example.com."}
			for _, rr := range test.records {
				records = append(records, rr.String())
			}
			c := newChecker(t)
			c.Resolver = resolverOf(t, test.edit, records...)
			c.zone(t.Context())
			var findings []string
			for _, check := range c.Checks {
				if check.Subject == "dnssec" {
					line := check.Result + ": " + check.Message + "; next: " + check.Next
					findings = append(findings, strings.TrimSuffix(line, "; next: "))
				}
			}
			got := strings.Join(findings, "\n")
			if len(findings) != min(len(test.want), 1) || !regexp.MustCompile("^"+test.want).MatchString(got) {
				t.Errorf("want %q, got:\n%s", test.want, got)
			}
		})
	}
}

func TestTheSystemsServersAreAskedInTurn(t *testing.T) {
	path := filepath.Join(t.TempDir(), "resolv.conf")
	if err := os.WriteFile(path, []byte("nameserver 192.0.2.1\nnameserver 2001:db8::1\n"), 0o600); err != nil {
		t.Fatal(err)
	}
	working, s := resolverOf(t, nil), newStubResolver(net.DefaultResolver, path)
	var dialled []string
	s.dial = func(ctx context.Context, network, address string) (net.Conn, error) {
		if dialled = append(dialled, address); len(dialled) < 3 {
			return nil, errors.New("unreachable")
		}
		return working.Dial(ctx, network, address)
	}
	_, err := s.ask(t.Context(), "lb.example.com", dns.TypeDS)
	if got := strings.Join(dialled, " "); err != nil || got != "192.0.2.1:53 [2001:db8::1]:53 192.0.2.1:53" {
		t.Errorf("got %v, after dialling %s", err, got)
	}
}
