package server

import (
	"net"
	"net/netip"
	"strings"
	"testing"
	"time"

	"github.com/miekg/dns"

	"github.com/spanlb/spanlb/dnsname/internal/records"
)

const (
	keyName = "transfer."
	secret  = "MDEyMzQ1Njc4OWFiY2RlZjAxMjM0NTY3ODlhYmNkZWY="
)

var secrets = map[string]string{keyName: secret}

func transferOptions(t testing.TB) Options {
	t.Helper()
	key, err := ParseKey("HMAC-SHA256:Transfer:" + secret)
	if err != nil {
		t.Fatal(err)
	}
	return Options{Key: key, TransferTo: []netip.Prefix{netip.MustParsePrefix("127.0.0.1/32")}}
}

func sign(m *dns.Msg) *dns.Msg { return m.SetTsig(keyName, dns.HmacSHA256, fudge, time.Now().Unix()) }

func TestTransfer(t *testing.T) {
	z := testZone()
	manyNames(z, 2000)
	addr := serve(t, listen(t, z, transferOptions(t)))
	// Two SOA, two NS, the glue, the three records of web, and the generated names.
	const whole = 2 + 2 + 1 + 3 + 2000*3
	now := uint32(time.Now().Unix())
	for name, tc := range map[string]struct {
		request *dns.Msg
		want    int
	}{
		"AXFR":             {new(dns.Msg).SetAxfr(apex + "."), whole},
		"IXFR from behind": {new(dns.Msg).SetIxfr(apex+".", now-100, "ns.", "h."), whole},
		"IXFR from ahead":  {new(dns.Msg).SetIxfr(apex+".", now+1000, "ns.", "h."), 1},
	} {
		envelopes, err := (&dns.Transfer{TsigSecret: secrets, ReadTimeout: patience}).In(sign(tc.request), addr)
		if err != nil {
			t.Fatal(err)
		}
		var got []dns.RR
		for e := range envelopes {
			if e.Error != nil {
				t.Fatalf("%s: %v", name, e.Error)
			}
			got = append(got, e.RR...)
		}
		if len(got) != tc.want || got[0].String() != got[len(got)-1].String() {
			t.Errorf("%s: %d records, want %d between equal SOAs", name, len(got), tc.want)
		}
	}
}

func TestTransferIsRefused(t *testing.T) {
	axfr := func() *dns.Msg { return new(dns.Msg).SetAxfr(apex + ".") }
	signed := func(m *dns.Msg, secret string) []byte {
		packet, _, err := dns.TsigGenerate(m, secret, "", false)
		if err != nil {
			t.Fatal(err)
		}
		return packet
	}
	on, good := &Server{zone: testZone(), options: transferOptions(t)}, signed(sign(axfr()), secret)
	for name, tc := range map[string]struct {
		server           *Server
		packet           []byte
		client           string
		rcode, tsigError int
	}{
		"by default": {&Server{zone: on.zone}, good, "127.0.0.1", dns.RcodeNotAuth, dns.RcodeBadKey},
		"before the sync": {&Server{zone: unsyncedZone(), options: on.options}, good, "127.0.0.1",
			dns.RcodeServerFailure, 0},
		"unsigned":          {on, pack(t, axfr()), "127.0.0.1", dns.RcodeRefused, 0},
		"to another client": {on, good, "127.0.0.2", dns.RcodeRefused, 0},
		"a wrong secret":    {on, signed(sign(axfr()), "A"+secret[1:]), "127.0.0.1", dns.RcodeNotAuth, dns.RcodeBadSig},
		"another key": {on, signed(axfr().SetTsig("other.", dns.HmacSHA256, fudge, 0), secret), "127.0.0.1",
			dns.RcodeNotAuth, dns.RcodeBadKey},
		"another algorithm": {on, signed(axfr().SetTsig(keyName, dns.HmacSHA1, fudge, 0), secret), "127.0.0.1",
			dns.RcodeNotAuth, dns.RcodeBadKey},
		"an old signature": {on, signed(axfr().SetTsig(keyName, dns.HmacSHA256, fudge, 1), secret), "127.0.0.1",
			dns.RcodeNotAuth, dns.RcodeBadTime},
		"of another name": {on, signed(sign(new(dns.Msg).SetAxfr(web+".")), secret), "127.0.0.1", dns.RcodeNotAuth, 0},
	} {
		var r dns.Msg
		if err := tc.server.respondTCP(tc.packet, netip.MustParseAddr(tc.client), time.Now(), r.Unpack); err != nil {
			t.Fatalf("%s: %v", name, err)
		}
		if r.Rcode != tc.rcode || len(r.Answer) > 0 || tc.tsigError != 0 && int(r.IsTsig().Error) != tc.tsigError {
			t.Errorf("%s: got\n%s", name, &r)
		}
	}
}

func TestSignedQueryGetsSignedAnswer(t *testing.T) {
	addr := serve(t, listen(t, testZone(), transferOptions(t)))
	for _, m := range []*dns.Msg{question(apex, dns.TypeSOA).SetEdns0(1232, false),
		new(dns.Msg).SetIxfr(apex+".", 1, "ns.", "h.")} {
		r, _, err := (&dns.Client{TsigSecret: secrets, Timeout: patience}).Exchange(sign(m), addr)
		if err != nil || r.IsTsig() == nil || summary(r) != "NOERROR aa ns1.lb.example.com." {
			t.Errorf("got %v, %v", r, err)
		}
	}
}

func TestNotifyComesWithALaterSerial(t *testing.T) {
	conn, err := net.ListenPacket("udp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	notified := make(chan struct{}, 100)
	secondary := &dns.Server{
		PacketConn: conn, TsigSecret: secrets, Handler: dns.HandlerFunc(func(w dns.ResponseWriter, m *dns.Msg) {
			_ = w.WriteMsg(sign(new(dns.Msg).SetReply(m)))
			if m.Opcode == dns.OpcodeNotify && m.Question[0].Name == apex+"." && m.IsTsig() != nil &&
				w.TsigStatus() == nil {
				notified <- struct{}{}
			}
		}),
	}
	go func() { _ = secondary.ActivateAndServe() }()
	defer conn.Close()

	z, options := testZone(), transferOptions(t)
	options.Notify = []string{conn.LocalAddr().String()}
	serve(t, listen(t, z, options))
	wait := func() {
		select {
		case <-notified:
		case <-time.After(patience):
			t.Fatal("no NOTIFY")
		}
	}
	wait()
	z.Confirm(time.Now())
	before := z.serial(time.Now())
	z.Put(records.Static(web, 30, addrs("192.0.2.3")))
	wait()
	if after := z.serial(time.Now()); after <= before {
		t.Errorf("serial went from %d to %d", before, after)
	}
}

func TestParseKeyQuotesNothing(t *testing.T) {
	for _, s := range []string{secret, secret + ":a:b", "hmac-md5:k:" + secret, "hmac-sha256::" + secret,
		"hmac-sha256:k:" + secret + "!", "hmac-sha256:k:MDEy"} {
		if _, err := ParseKey(s); err == nil || strings.Contains(err.Error(), "MDEy") {
			t.Errorf("%s: %v", s, err)
		}
	}
}
