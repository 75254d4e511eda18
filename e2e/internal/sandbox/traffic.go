package sandbox

import (
	"context"
	"encoding/json"
	"fmt"
	"net"
	"net/http"
	"net/netip"
	"syscall"
	"time"

	"github.com/spanlb/spanlb/e2e/internal/netns"
	"github.com/spanlb/spanlb/e2e/internal/pod"
	"github.com/spanlb/spanlb/e2e/internal/sim"
)

const (
	// requestTimeout limits a request whose packets are dropped, in case its context has no deadline.
	requestTimeout = 10 * time.Second
	httpPort       = 80
)

func (s *Sandbox) startNetwork(ctx context.Context) error {
	if s.opts.Netns {
		network, err := netns.NewNetwork(ctx)
		if err != nil {
			return err
		}
		s.closeOnStop(network)
		s.opts.Sim.Network, s.network = network, network
		return nil
	}
	network, err := sim.NewLoopback(func(ctx context.Context, network string, to sim.Destination) (net.Conn, error) {
		if s.backends == nil {
			return nil, fmt.Errorf("dial %s %s: %w", network, to, syscall.EHOSTUNREACH)
		}
		return s.backends(ctx, network, to)
	})
	if err != nil {
		return err
	}
	s.closeOnStop(network)
	s.opts.Sim.Network, s.loopback = network, network
	return nil
}

// probeRanges is where the DNS server may check addresses.
func (s *Sandbox) probeRanges() string {
	switch {
	case s.opts.Sim.NoTraffic:
		return "none"
	case s.opts.Netns:
		return netns.BalancersIPv4.String() + "," + netns.BalancersIPv6.String()
	case s.RealPort(httpPort) != httpPort:
		// Port 80 is remapped. Probes would still go to port 80, and report every region as down.
		return "none"
	default:
		return s.loopback.Block().String()
	}
}

// Reach returns where a balancer's "tcp" or "udp" port really listens, for
// programs such as curl. That differs for an IPv6 or private address, and for
// a port that needs root. With [Options.Netns] it never differs.
func (s *Sandbox) Reach(network string, balancer netip.AddrPort) (_ netip.AddrPort, listening bool) {
	if s.opts.Netns {
		return balancer, true
	}
	return s.loopback.Resolve(network, balancer)
}

// Dial connects as a client to a balancer's published address and port. It
// fits [net/http.Transport.DialContext].
func (s *Sandbox) Dial(ctx context.Context, network, address string) (net.Conn, error) {
	if s.opts.Netns {
		return netns.Root().Dial(ctx, network, address)
	}
	return s.loopback.DialBalancer(ctx, network, address)
}

// DialBackend connects as a balancer would, to a port of a node or a Pod.
func (s *Sandbox) DialBackend(ctx context.Context, network, address string) (net.Conn, error) {
	backend, err := netip.ParseAddrPort(address)
	if err != nil {
		return nil, err
	}
	return s.World.Network().Dial(ctx, network, sim.Destination{AddrPort: backend})
}

// Get makes one HTTP request through a balancer, on a new connection and with
// no retry, and returns which Pod answered.
func (s *Sandbox) Get(ctx context.Context, addr netip.Addr, port uint16) (pod.Reply, error) {
	return Ask(ctx, s.Dial, "tcp", netip.AddrPortFrom(addr, port))
}

// Dialer is [Sandbox.Dial], [Sandbox.DialBackend] or [netns.Namespace.Dial].
type Dialer = func(ctx context.Context, network, address string) (net.Conn, error)

// Ask sends one HTTP request over "tcp", or one datagram over "udp", and
// returns which Pod answered.
func Ask(ctx context.Context, dial Dialer, network string, to netip.AddrPort) (reply pod.Reply, err error) {
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	if network == "udp" {
		return askUDP(ctx, dial, to)
	}
	req, err := http.NewRequestWithContext(ctx, http.MethodGet, "http://"+to.String()+"/", nil)
	if err != nil {
		return reply, err
	}
	resp, err := (&http.Transport{DialContext: dial, DisableKeepAlives: true}).RoundTrip(req)
	if err != nil {
		return reply, fmt.Errorf("GET %s: %w", req.URL, err)
	}
	defer resp.Body.Close()
	if resp.StatusCode != http.StatusOK {
		return reply, fmt.Errorf("GET %s: %s", req.URL, resp.Status)
	}
	err = json.NewDecoder(resp.Body).Decode(&reply)
	return reply, err
}

func askUDP(ctx context.Context, dial Dialer, to netip.AddrPort) (reply pod.Reply, err error) {
	conn, err := dial(ctx, "udp", to.String())
	if err != nil {
		return reply, err
	}
	context.AfterFunc(ctx, func() { _ = conn.Close() })
	if _, err := conn.Write([]byte("who")); err != nil {
		return reply, err
	}
	datagram := make([]byte, 2048)
	n, err := conn.Read(datagram)
	if err != nil {
		return reply, err
	}
	err = json.Unmarshal(datagram[:n], &reply)
	return reply, err
}

// listener is an entry of GET /listeners.
type listener struct {
	Provider string         `json:"provider"`
	Region   string         `json:"region"`
	Name     string         `json:"name"`
	Network  string         `json:"network"`
	Address  netip.AddrPort `json:"address"`
	Local    netip.AddrPort `json:"local"`
}

func (s *Sandbox) serveListeners(w http.ResponseWriter, _ *http.Request) {
	list := []listener{}
	for _, b := range s.Balancers() {
		for _, address := range b.Addresses {
			addr, err := netip.ParseAddr(address)
			if err != nil {
				continue
			}
			for _, port := range b.Ports {
				for _, network := range networksOf(port.Protocol) {
					l := listener{
						Provider: b.Provider, Region: b.Region, Name: b.Name, Network: network,
						Address: netip.AddrPortFrom(addr, uint16(port.Port)),
					}
					if local, ok := s.Reach(network, l.Address); ok {
						l.Local = local
						list = append(list, l)
					}
				}
			}
		}
	}
	w.Header().Set("Content-Type", "application/json")
	_ = json.NewEncoder(w).Encode(list) // the client may have gone
}

func networksOf(protocol string) []string {
	switch protocol {
	case "udp":
		return []string{"udp"}
	case "tcp_udp":
		return []string{"tcp", "udp"}
	default:
		return []string{"tcp"}
	}
}

// RealPort returns the local port that serves a TCP port of a public IPv4 balancer. The two differ
// if this process may not bind the port.
func (s *Sandbox) RealPort(port uint16) uint16 {
	if s.opts.Netns {
		return port
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	trial := netip.AddrPortFrom(s.SpareAddress(), port)
	listener, err := s.loopback.ListenTCP(trial)
	if err != nil {
		return port
	}
	defer listener.Close()
	local, _ := s.loopback.Resolve("tcp", trial)
	return local.Port()
}

// SpareAddress is a loopback address that no balancer and no other sandbox uses.
func (s *Sandbox) SpareAddress() netip.Addr { return s.loopback.Block().Addr().Next() }
