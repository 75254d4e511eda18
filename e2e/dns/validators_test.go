//go:build interop

package dns

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/miekg/dns"

	"github.com/spanlb/spanlb/e2e/internal/must"
	"github.com/spanlb/spanlb/e2e/internal/sandbox"
)

// zoneKey is a file from spanlb dnssec keygen, and the record from spanlb dnssec ds.
type zoneKey struct {
	text string
	ds   *dns.DS
}

func keygen(t *testing.T) zoneKey {
	t.Helper()
	spanlb, err := sandbox.BuildController()
	must.OK(t, err)
	file := filepath.Join(t.TempDir(), "key")
	must.OK(t, exec.Command(spanlb, "dnssec", "keygen", "--zone", zone, "--out", file).Run())
	out, err := exec.Command(spanlb, "dnssec", "ds", file).Output()
	must.OK(t, err)
	rr, err := dns.NewRR(string(out))
	must.OK(t, err)
	return zoneKey{text: must.Read(t, file), ds: rr.(*dns.DS)}
}

// replica is one spanlb dns with its own key file.
type replica struct{ ip, dir string }

func (r replica) keyFile() string { return filepath.Join(r.dir, "keys") }

func (r replica) writeKeys(t *testing.T, keys ...zoneKey) {
	t.Helper()
	var text string
	for _, key := range keys {
		text += key.text
	}
	must.OK(t, os.Rename(must.Write(t, r.dir, "next", text), r.keyFile()))
}

// signWith replaces the key file, and waits until the replica publishes those keys.
func (r replica) signWith(t *testing.T, keys ...zoneKey) {
	t.Helper()
	r.writeKeys(t, keys...)
	eventually(t, keyTags(keys...), func() string { return ask(r.ip, boston, zone, dns.TypeCDS) })
}

func keyTags(keys ...zoneKey) string {
	var tags []string
	for _, key := range keys {
		tags = append(tags, fmt.Sprint(key.ds.KeyTag))
	}
	slices.Sort(tags)
	return strings.Join(tags, " ")
}

// dsOf is the DS record for a zone that Knot signs.
func dsOf(t *testing.T, knot, name string) *dns.DS {
	t.Helper()
	r, err := dns.Exchange(new(dns.Msg).SetQuestion(name, dns.TypeDNSKEY), knot+":53")
	must.OK(t, err)
	for _, rr := range r.Answer {
		if key, ok := rr.(*dns.DNSKEY); ok && key.Flags&dns.SEP != 0 {
			return key.ToDS(dns.SHA256)
		}
	}
	t.Fatalf("%s has no key-signing key:\n%s", name, r)
	return nil
}

// setDS replaces a child's DS record in the root zone.
func setDS(t *testing.T, root string, ds *dns.DS) {
	t.Helper()
	update := new(dns.Msg).SetUpdate(".")
	update.RemoveRRset([]dns.RR{ds})
	update.Insert([]dns.RR{ds})
	_, _, err := (&dns.Client{Timeout: time.Minute}).Exchange(update, root+":53")
	must.OK(t, err)
	eventually(t, fmt.Sprint(ds.KeyTag), func() string { return lookup(root+":53", ds.Hdr.Name, dns.TypeDS) })
}

// validator looks a name up for a client, and answers as ask does.
type validator struct {
	program, server string
	ask             func(client, name string, qtype uint16) string
}

func (v validator) String() string { return v.program + " at " + v.server }

func validatingUnbound(t *testing.T, ip, root string, lines ...string) validator {
	t.Helper()
	anchor := fmt.Sprintf("trust-anchor: %q", strings.Join(strings.Fields(dsOf(t, root, ".").String()), " "))
	base := []string{withSubnets, anchor, "aggressive-nsec: yes", "verbosity: 0", "val-log-level: 2"}
	runUnbound(t, ip, root, append(base, lines...)...)
	return validator{"Unbound", ip, func(client, name string, qtype uint16) string {
		return ask(ip, client, name, qtype)
	}}
}

// delv asks one server, and trusts one DS record. It exits with 0 on a broken chain, so only its words count.
func delv(t *testing.T, server string, anchor *dns.DS, options ...string) validator {
	t.Helper()
	program := must.Program(t, "delv", "install the package bind9-dnsutils")
	anchors := write(t, t.TempDir(), "anchors", "trust-anchors { %q static-ds %d %d %d %q; };\n",
		anchor.Hdr.Name, anchor.KeyTag, anchor.Algorithm, anchor.DigestType, anchor.Digest)
	return validator{fmt.Sprint("delv", options), server, func(client, name string, qtype uint16) string {
		out, err := exec.Command(program, append([]string{
			"@" + server, "-b", client, "-a", anchors, "+root=" + anchor.Hdr.Name, "+nosplit",
			"-q", name, "-t", dns.TypeToString[qtype],
		}, options...)...).CombinedOutput()
		text := string(out)
		if err != nil || !strings.Contains(text, "fully validated") || strings.Contains(text, "unsigned answer") {
			return "delv: " + text
		}
		var r dns.Msg
		if strings.Contains(text, "ncache nxdomain") {
			r.Rcode = dns.RcodeNameError
		}
		for line := range strings.Lines(text) {
			rr, err := dns.NewRR(line)
			if err != nil {
				return "delv: " + text
			}
			if rr != nil {
				r.Answer = append(r.Answer, rr)
			}
		}
		return "secure " + summary(&r, qtype)
	}}
}

// question is a query with what it must give.
type question struct {
	client, name string
	qtype        uint16
	want         string
}

func (v validator) validates(t *testing.T, questions ...question) {
	t.Helper()
	for _, q := range questions {
		if got := v.ask(q.client, q.name, q.qtype); got != "secure "+q.want {
			t.Errorf("%s: %s %s is %q, want %q", v, q.name, dns.Type(q.qtype), got, "secure "+q.want)
		}
	}
}
