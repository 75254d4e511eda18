//go:build interop

package dns

import (
	"fmt"
	"strings"
	"testing"

	"github.com/spanlb/spanlb/e2e/internal/must"
	"github.com/spanlb/spanlb/e2e/internal/sandbox"
)

// The tests run in an isolated network namespace, where they can bind port 53.
func TestMain(m *testing.M) { sandbox.MainIsolated(m) }

const secret = "MDEyMzQ1Njc4OWFiY2RlZjAxMjM0NTY3ODlhYmNkZWY="

func write(t *testing.T, dir, name, format string, args ...any) string {
	t.Helper()
	return must.Write(t, dir, name, fmt.Sprintf(format, args...))
}

// runKnot starts Knot with the key "k", the given zone files by name, and the
// rest of its configuration.
func runKnot(t *testing.T, ip string, files map[string]string, rest string) {
	t.Helper()
	knotd, dir := must.Program(t, "knotd", "install the package knot"), t.TempDir()
	for name, text := range files {
		write(t, dir, name, "%s", text)
	}
	run(t, knotd, "-c", write(t, dir, "knot.conf", `
server:
  listen: %[1]s@53
  rundir: %[2]s
database:
  storage: %[2]s
log:
  - target: stderr
    any: info
key:
  - id: k
    algorithm: hmac-sha256
    secret: %[3]s
template:
  - id: default
    storage: %[2]s
%[4]s`, ip, dir, secret, rest))
}

// runNSDSecondary starts an NSD that transfers only at its start and on NOTIFY.
func runNSDSecondary(t *testing.T, ip, primary string) {
	t.Helper()
	nsd, dir := must.Program(t, "nsd", "install the package nsd"), t.TempDir()
	run(t, nsd, "-d", "-c", write(t, dir, "nsd.conf", `
server:
  ip-address: %[1]s
  username: ""
  database: ""
  pidfile: ""
  zonesdir: %[2]s
  xfrdir: %[2]s
  xfrdfile: ""
  zonelistfile: zone.list
  verbosity: 2
remote-control:
  control-enable: no
key:
  name: k
  algorithm: hmac-sha256
  secret: %[3]s
zone:
  name: %[4]s
  request-xfr: %[5]s k
  allow-notify: %[5]s k
  min-refresh-time: 3600
`, ip, dir, secret, zone, primary))
}

// runUnbound starts a resolver with Unbound's strictest checks of authoritative servers turned on. Further
// lines of configuration override those here.
func runUnbound(t *testing.T, ip, root string, lines ...string) {
	t.Helper()
	unbound, dir := must.Program(t, "unbound", "install the package unbound"), t.TempDir()
	run(t, unbound, "-d", "-c", write(t, dir, "unbound.conf", `
server:
  interface: %s
  username: ""
  chroot: ""
  pidfile: ""
  directory: %s
  use-syslog: no
  verbosity: 2
  do-ip6: no
  do-not-query-localhost: no
  module-config: iterator
  root-hints: %s
  qname-minimisation: yes
  qname-minimisation-strict: yes
  use-caps-for-id: yes
  harden-below-nxdomain: yes
  harden-referral-path: yes
  %s
`, ip, dir, write(t, dir, "root.hints", ". 3600 NS root.example.\nroot.example. 3600 A %s\n", root),
		strings.Join(lines, "\n  ")))
	awaitA(t, ip+":53", "root.example", root)
}
