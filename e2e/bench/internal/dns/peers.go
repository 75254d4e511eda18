package dns

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"

	"github.com/spanlb/spanlb/e2e/internal/sandbox"
)

// Each peer has one UDP worker for each core, minimal answers, no rate limit and, but for Knot, which has no such
// setting, a large socket buffer. It listens on one address, and keeps its files in a folder of its own.
const (
	nsdConfig = `server:
  ip-address: {ip}
  server-count: {cores}
  reuseport: yes
  receive-buffer-size: 1048576
  rrl-ratelimit: 0
  rrl-whitelist-ratelimit: 0
  minimal-responses: yes
  username: ""
  database: ""
  pidfile: ""
  zonesdir: {dir}/zones
  xfrdir: {dir}
  xfrdfile: ""
  zonelistfile: {dir}/zone.list
remote-control:
  control-enable: no
zone:
  name: {zone}
  zonefile: {zone}
`
	knotConfig = `server:
  listen: {ip}@53
  rundir: {dir}
  udp-workers: {cores}
  tcp-workers: 1
  background-workers: 1
log:
  - target: stderr
    any: warning
database:
  storage: {dir}
zone:
  - domain: {zone}
    file: {dir}/zones/{zone}
    journal-content: none
    zonefile-sync: -1
`
	// The module's default key is ECDSA P-256, as spanlb's is.
	knotSigning = "    module: mod-onlinesign\n"

	// The service type "up" means that gdnsd monitors no address.
	gdnsdConfig = `options => {
  listen => {ip}, udp_threads => {cores}, tcp_threads => 1, udp_rcvbuf => 1048576
  run_dir => {dir}/run, state_dir => {dir}/state
}
`
	gdnsdSteering = `plugins => { geoip => {
  maps => { nearest => { datacenters => [r0, r1, r2], %s } }
  resources => { %s }
} }
`
	gdnsdResource = "%s => { map => nearest, service_types => up, dcmap => { r0 => %s, r1 => %s, r2 => %s } }\n"
	gdnsdRanges   = "nets => { 0.0.0.0/1 => r0, 128.0.0.0/1 => r1 }"
	gdnsdDatabase = "geoip2_db => %q, auto_dc_coords => { r0 => [%s], r1 => [%s], r2 => [%s] }"
)

// startPeer serves the plain names, and the extra records.
func (b *bench) startPeer(ctx context.Context, cores int, config, extra string, argv ...string) (server, error) {
	dir := b.file(b.nextIP())
	fill := strings.NewReplacer("{ip}", b.nextIP(), "{cores}", fmt.Sprint(cores), "{dir}", dir, "{zone}", sandbox.Zone)
	zone := []byte("$TTL 30\n@ SOA ns hostmaster 1 60 10 3600 5\n@ NS ns\nns A 192.0.2.53\n" + extra)
	for i := range b.Names {
		for _, ip := range addresses(i) {
			zone = fmt.Appendf(zone, "%s. A %s\n", hostname(i), ip)
		}
	}
	if err := errors.Join(
		os.MkdirAll(filepath.Join(dir, "zones"), 0o700),
		os.WriteFile(filepath.Join(dir, "zones", sandbox.Zone), zone, 0o600),
		os.WriteFile(filepath.Join(dir, "config"), []byte(fill.Replace(config)), 0o600),
	); err != nil {
		return server{}, err
	}
	for i := range argv {
		argv[i] = fill.Replace(argv[i])
	}
	return b.start(ctx, cores, argv...)
}

func (b *bench) startNSD(ctx context.Context) (server, error) {
	return b.startPeer(ctx, 1, nsdConfig, "", "nsd", "-d", "-c", "{dir}/config")
}

func (b *bench) startKnot(ctx context.Context, module string) (server, error) {
	return b.startPeer(ctx, 1, knotConfig+module, "", "knotd", "-c", "{dir}/config")
}

func (b *bench) startGdnsd(ctx context.Context, cores int, geoDB string) (server, error) {
	placing := gdnsdRanges
	if geoDB != "" {
		path, err := filepath.Abs(geoDB)
		if err != nil {
			return server{}, err
		}
		placing = fmt.Sprintf(gdnsdDatabase, path, places[0], places[1], places[2])
	}
	var resources, records strings.Builder
	for i := b.Names; i < b.Names+steeredNames; i++ {
		fmt.Fprintf(&resources, gdnsdResource, service(i),
			addresses(i), addresses(i+steeredNames), addresses(i+2*steeredNames))
		fmt.Fprintf(&records, "%s. 30 DYNA geoip!%s\n", hostname(i), service(i))
	}
	config := gdnsdConfig + fmt.Sprintf(gdnsdSteering, placing, &resources)
	return b.startPeer(ctx, cores, config, records.String(), "gdnsd", "-c", "{dir}", "start")
}
