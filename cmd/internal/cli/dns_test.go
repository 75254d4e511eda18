package cli

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/spf13/pflag"

	"github.com/spanlb/spanlb/dnsname"
)

func dnsConfigFrom(t *testing.T, args ...string) (dnsname.Config, error) {
	t.Helper()
	var flags dnsFlags
	fs := pflag.NewFlagSet("", pflag.ContinueOnError)
	flags.bind(fs)
	if err := fs.Parse(args); err != nil {
		t.Fatal(err)
	}
	zone, err := dnsname.NewZone("lb.example.com", "c1", "eu")
	if err != nil {
		t.Fatal(err)
	}
	return flags.config(zone, "spanlb-system")
}

func TestDNSFlags(t *testing.T) {
	c, err := dnsConfigFrom(t)
	if err != nil || c.Listen != "" || c.ExternalDNS || c.TransferKey != "" || !c.ProbePublic || c.ProbeRanges != nil ||
		c.RateLimit == 0 {
		t.Errorf("defaults: %+v, %v", c, err)
	}
	if c, err = dnsConfigFrom(t, "--dns-probe-ranges=none"); err != nil || c.ProbePublic {
		t.Errorf("no probes: %+v, %v", c, err)
	}

	const key = "hmac-sha256:k:MDEyMzQ1Njc4OWFiY2RlZg=="
	file := filepath.Join(t.TempDir(), "key")
	if err := os.WriteFile(file, []byte(key+"\r\n"), 0o600); err != nil {
		t.Fatal(err)
	}
	c, err = dnsConfigFrom(t, "--dns-listen=:5353", "--dns-probe-ranges=10.1.2.3/8",
		"--dns-transfer-to=192.0.2.1,2001:db8::/32", "--dns-transfer-key-file", file)
	if got := fmt.Sprint(c.ProbePublic, c.ProbeRanges, c.TransferTo); err != nil || c.TransferKey != key ||
		got != "false [10.0.0.0/8] [192.0.2.1/32 2001:db8::/32]" {
		t.Errorf("got %s, %v", got, err)
	}
}

func TestDNSFlagErrorsNameTheFlag(t *testing.T) {
	for _, arg := range []string{
		"--dns-probe-ranges=private", "--dns-probe-ranges=none,public", "--dns-transfer-to=192.0.2.0/33",
		"--dns-transfer-to=192.0.2.1",
		"--dns-transfer-key-file=" + filepath.Join(t.TempDir(), "missing"), "--dns-transfer-key-file=" + os.DevNull,
		"--dns-listen=53", "--external-dns-route53", "--dnssec-key-file=keys", "--dns-geo-url=example.com/city.mmdb",
		"--dns-client-ranges=10.0.0.0/8", "--dns-client-ranges=10.0.0.0/8=nbg1", "--dns-client-ranges=10.0.0.0/8=91,0",
		"--dns-client-ranges=10.0.0.0/8=hezner/nbg1", "--dns-client-ranges=10.0.0.0/8=1,2,10.1.0.0/8=3,4",
		"--dns-client-ranges=10.0.0.0/8=53,27,-9,05", "--dns-geo-db=https://example.com/city.mmdb",
		"--dns-client-ranges=10.1.0.0/16=hetzner/nbg1 10.2.0.0/16=aws/eu-west-1",
	} {
		flag, _, _ := strings.Cut(arg, "=")
		if _, err := dnsConfigFrom(t, arg); err == nil || !strings.Contains(err.Error(), flag) {
			t.Errorf("%s: %v", arg, err)
		}
	}
}

func TestClientRanges(t *testing.T) {
	c, err := dnsConfigFrom(t, "--dns-client-ranges=10.1.0.0/16 = Hetzner/NBG1, 2001:db8::1=42.36, -71.06,",
		"--dns-client-ranges=::ffff:10.2.3.4/112=static/galway")
	var got []string
	for _, r := range c.ClientRanges {
		got = append(got, fmt.Sprint(r.Clients, " ", r.Region, " ", r.At))
	}
	want := "10.1.0.0/16 hetzner/nbg1 49.45,11.08; 2001:db8::1/128 / 42.36,-71.06; 10.2.0.0/16 static/galway <nil>"
	if err != nil || strings.Join(got, "; ") != want {
		t.Errorf("got %q, %v", got, err)
	}
}

func TestSigningIsRefusedWithSecondaries(t *testing.T) {
	file := filepath.Join(t.TempDir(), "key")
	if err := os.WriteFile(file, []byte("hmac-sha256:k:MDEyMzQ1Njc4OWFiY2RlZg=="), 0o600); err != nil {
		t.Fatal(err)
	}
	_, err := dnsConfigFrom(t, "--dns-listen=:5353", "--dns-transfer-to=192.0.2.1", "--dns-transfer-key-file", file,
		"--dnssec-key-file=keys")
	if err == nil || !strings.Contains(err.Error(), "secondaries") {
		t.Errorf("got %v", err)
	}
}
