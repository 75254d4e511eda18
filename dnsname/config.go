package dnsname

import (
	"net/netip"
	"time"

	"github.com/spanlb/spanlb/dnsname/internal/probe"
	"github.com/spanlb/spanlb/regions"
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

	// GeoDB is the file, or GeoURL the URL, of a database in MMDB form that says where clients are.
	GeoDB, GeoURL string
	// ClientRanges win over the database.
	ClientRanges []ClientRange
	// KeyFile holds the keys that the server signs with, as NewKey writes them.
	KeyFile string

	// ExternalDNS writes DNSEndpoint objects to Namespace. With Route53, they steer by geoproximity.
	ExternalDNS, Route53 bool
	Namespace            string

	// CheckServers, as host[:port], are asked whether an address is gone. By
	// default these are NameServers, Notify and, with ExternalDNS, the servers in
	// the zone's public NS records.
	CheckServers []string
}

// ClientRange says where the clients of a network are.
type ClientRange struct {
	Clients netip.Prefix
	// Region, unless it is zero, is the one that they get while it is answered at all.
	Region regions.Region
	// At is their place, for Services that have no coordinates for Region. It is nil if that is not known.
	At *regions.Coordinates
}
