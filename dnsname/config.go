package dnsname

import (
	"net/netip"
	"time"

	"github.com/spanlb/spanlb/dnsname/internal/probe"
)

// Defaults for the fields of Config that cannot be zero.
const (
	DefaultExpiry        = 7 * 24 * time.Hour
	DefaultProbeInterval = probe.DefaultInterval
)

// Config says how names are published. The zero Config publishes nothing.
type Config struct {
	Zone Zone

	// Listen is the server's host:port, for UDP and TCP. Empty means no server.
	Listen string
	// Apex is the name delegated to the server. It defaults to the zone, and may also be <control-plane-region>.<zone>
	// or <cluster-id>.<control-plane-region>.<zone>.
	Apex string
	// NameServers are the apex's NS records, each "name" or "name=address".
	NameServers []string
	// Hostmaster is the mail address in the SOA record.
	Hostmaster string
	// Expiry is how long the server keeps answering after it last reached the API server.
	Expiry time.Duration
	// RateLimit caps the identical UDP answers per second to one client network. Zero means no limit.
	RateLimit int

	// TransferKey is the TSIG key for transfers, as "algorithm:name:base64".
	TransferKey string
	// TransferTo lists the clients that may transfer the zone with that key.
	TransferTo []netip.Prefix
	// Notify lists the secondaries, as host[:port], that get a NOTIFY for each change.
	Notify []string

	// ProbePublic allows probes of public addresses, and ProbeRanges of others.
	ProbePublic bool
	ProbeRanges []netip.Prefix
	// InCluster turns off the probes of addresses with mode VIP. kube-proxy would take them straight to a Pod, so they
	// would say nothing of the region, and a NetworkPolicy could make them fail.
	InCluster bool
	// ProbeInterval is the time between probes of an address, and their timeout.
	ProbeInterval time.Duration

	// ExternalDNS writes DNSEndpoint objects to Namespace.
	ExternalDNS bool
	Namespace   string

	// CheckServers, as host[:port], are asked whether an address is gone. By
	// default these are NameServers, Notify and, with ExternalDNS, the servers in
	// the zone's public NS records.
	CheckServers []string
}
