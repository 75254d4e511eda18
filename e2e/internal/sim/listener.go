package sim

import (
	"crypto/tls"
	"net/netip"
	"slices"
	"time"
)

// Protocol is the protocol of a listener or of a health check.
type Protocol string

// The protocols. A listener takes TCP, UDP or HTTP, and terminates TLS if it
// has certificates. A check takes TCP, TLS, HTTP or HTTPS.
const (
	TCP   Protocol = "tcp"
	UDP   Protocol = "udp"
	TLS   Protocol = "tls"
	HTTP  Protocol = "http"
	HTTPS Protocol = "https"
)

// Algorithm chooses among usable targets.
type Algorithm int

// The algorithms.
const (
	RoundRobin Algorithm = iota
	LeastConnections
	SourceHash
)

// Listener is one port of a balancer. A TCP and a UDP listener may share a number.
type Listener struct {
	Protocol  Protocol
	Port      int
	Targets   []Target
	Algorithm Algorithm

	// Check is nil if every target counts as healthy.
	Check *Check
	// FailOpen uses all targets when none is healthy.
	FailOpen bool
	// UseUnknown sends traffic to a target before its first check result.
	UseUnknown bool
	// CutRemoved closes the connections to a target when it is removed from Targets.
	// Otherwise they stay open.
	CutRemoved bool

	// Admit reports whether a client may connect; nil admits all. It runs on the
	// connection's goroutine, so it should use a copy of the rules. See [AllowRanges].
	Admit func(client netip.Addr) bool
	// Proxy is the version of the PROXY header sent to backends: 1, 2, or 0
	// for none. UDP sends none.
	Proxy int
	// Certificates terminate TLS. The first is the default.
	Certificates []tls.Certificate
	// BackendTLS speaks TLS to backends, without verifying them.
	BackendTLS bool

	// StickyCookie, for HTTP, names the cookie that keeps a client on a target.
	StickyCookie string
	// RedirectToHTTPS, for HTTP, answers every request with a redirect.
	RedirectToHTTPS bool
}

// Target is a backend of a listener.
type Target struct {
	// ID is unique in the listener. A target keeps its health for as long as
	// its ID and its checked address stay the same.
	ID   string
	Addr netip.AddrPort
	// VIP, if set, makes this a passthrough target: connections and checks reach the machine at Addr, but with VIP as
	// their destination. Addr has the listener's port then, and is of the same family as VIP.
	VIP netip.Addr
	// Weight is its share under RoundRobin. Zero means 1.
	Weight int
	// Draining gets no new connections.
	Draining bool
	// Backup gets connections only when no other target is usable.
	Backup bool
	// Admit is as in [Listener], for a firewall on the target's machine. Checks pass it by.
	Admit func(client netip.Addr) bool
	// Unreachable fails checks and connections, as behind a closed firewall.
	Unreachable bool
}

// Check is a health check. Give durations as the real cloud has them: the
// plane scales them. A new target is checked at once, and one pass makes it healthy.
type Check struct {
	Protocol Protocol
	Port     int // zero means the target's own

	Interval, Timeout time.Duration
	// Rise and Fall are how many passes or failures in a row change a target's health. Zero means 1.
	Rise, Fall int
	// Proxy is the version of the PROXY header sent first, or 0.
	Proxy int

	Host, Path string
	// Accept reports whether an HTTP response passes; nil accepts 200 to 399. Like
	// [Listener.Admit], it runs on another goroutine.
	Accept func(status int, body []byte) bool
}

// Health is the result of a target's health checks.
type Health int

// The health states of a target.
const (
	Unknown Health = iota
	Healthy
	Unhealthy
)

func (h Health) String() string { return [...]string{"unknown", "healthy", "unhealthy"}[h] }

// AllowRanges returns a [Listener.Admit] that admits only those ranges.
func AllowRanges(ranges ...netip.Prefix) func(netip.Addr) bool {
	ranges = slices.Clone(ranges)
	return func(client netip.Addr) bool {
		return slices.ContainsFunc(ranges, func(p netip.Prefix) bool { return p.Contains(client) })
	}
}
