package sandbox

import (
	"slices"
	"strings"
	"testing"
)

func TestLaterFlagsReplaceEarlierOnes(t *testing.T) {
	own := flags{"--dns-probe-ranges=127.5.0.0/16", "--dns-listen=127.0.0.1:1", "--linger=5s"}
	got := own.with(strings.Fields("--dns-probe-ranges=none --dns-listen :5353"))
	if want := strings.Fields("--linger=5s --dns-probe-ranges=none --dns-listen :5353"); !slices.Equal(got, want) {
		t.Errorf("got %v, want %v", got, want)
	}
	for args, want := range map[string]string{
		"":                           "127.0.0.1:1",
		"--dns-listen :5353":         "127.0.0.1:5353",
		"--dns-listen=0.0.0.0:53":    "127.0.0.1:53",
		"--dns-listen=127.0.0.9:530": "127.0.0.9:530",
		"--dns-listen=":              "",
		"--dns-listen":               "",
	} {
		if got := own.with(strings.Fields(args)).address("--dns-listen"); got != want {
			t.Errorf("%q: address %q, want %q", args, got, want)
		}
	}
}

func TestNoRealDNSServerIsAsked(t *testing.T) {
	for args, want := range map[string]string{
		"--linger=1s":                             "--linger=1s",
		"--external-dns":                          "--dns-check-servers=own --external-dns",
		"--dns-nameservers ns.test":               "--dns-check-servers=own --dns-nameservers ns.test",
		"--external-dns --dns-check-servers=mine": "--external-dns --dns-check-servers=mine",
	} {
		if got := strings.Join(flags(strings.Fields(args)).withCheckServer("own"), " "); got != want {
			t.Errorf("got %q, want %q", got, want)
		}
	}
}
