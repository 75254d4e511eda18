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
		"--dns-listen=53",
	} {
		flag, _, _ := strings.Cut(arg, "=")
		if _, err := dnsConfigFrom(t, arg); err == nil || !strings.Contains(err.Error(), flag) {
			t.Errorf("%s: %v", arg, err)
		}
	}
}
