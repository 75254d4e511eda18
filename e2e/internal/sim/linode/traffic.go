package linode

import (
	"cmp"
	"crypto/tls"
	"net/http"
	"net/netip"
	"regexp"
	"strconv"
	"sync"
	"time"

	"github.com/spanlb/spanlb/e2e/internal/sim"
	"github.com/spanlb/spanlb/e2e/internal/sim/lists"
)

// dataPlane is the traffic state of one balancer.
type dataPlane struct {
	plane    *sim.Plane
	throttle throttle
	hanging  int // number of writes that an ActionHangs fault is blocking
}

// schedule applies a write to the balancer's data plane, after hang is closed and
// ApplyDelay has passed. A deletion is applied at once.
func (c *Cloud) schedule(id int, hang <-chan struct{}) {
	nb := c.state.NodeBalancer(id)
	delay := c.world.Scaled(c.options.ApplyDelay)
	if nb == nil || hang == nil && delay <= 0 || c.base.Closed() {
		c.apply(id)
		return
	}
	dp, hangs := c.start(nb), 0
	if hang != nil {
		hangs = 1
	}
	dp.hanging += hangs
	go c.base.RunAfter(hang, delay, func() {
		dp.hanging -= hangs
		c.apply(id)
	})
}

func (c *Cloud) start(nb *NodeBalancer) *dataPlane {
	if c.planes[nb.ID] == nil {
		c.planes[nb.ID] = &dataPlane{plane: c.world.NewPlane(provider, nb.Region)}
	}
	return c.planes[nb.ID]
}

// apply configures a balancer's data plane from its state, or closes it if the balancer was deleted.
func (c *Cloud) apply(id int) {
	nb := c.state.NodeBalancer(id)
	if nb == nil || c.base.Closed() {
		if dp := c.planes[id]; dp != nil {
			dp.plane.Close()
			delete(c.planes, id)
		}
		return
	}
	if dp := c.start(nb); dp.hanging == 0 && c.world.CarriesTraffic() {
		listeners := lists.Map(nb.Configs, func(config *Config) sim.Listener { return c.listener(nb, config, dp) })
		c.socketErr = cmp.Or(c.socketErr, dp.plane.Configure([]netip.Addr{nb.IPv4, nb.IPv6}, listeners))
	}
}

func (c *Cloud) applyRegion(region string) {
	for _, nb := range c.state.NodeBalancers {
		if nb.Region == region {
			c.apply(nb.ID)
		}
	}
}

func (c *Cloud) listener(nb *NodeBalancer, config *Config, dp *dataPlane) sim.Listener {
	l := sim.Listener{
		Protocol: config.planeProtocol(), Port: config.Port, Algorithm: config.planeAlgorithm(),
		Check: config.planeCheck(), Proxy: config.proxyVersion(), UseUnknown: true, CutRemoved: true,
		Targets: lists.Map(config.Nodes, func(node *Node) sim.Target { return c.target(nb, node) }),
	}
	if pair, err := tls.X509KeyPair([]byte(config.Cert), []byte(config.Key)); err == nil {
		l.Certificates = []tls.Certificate{pair}
	}
	if config.Stickiness == "http_cookie" {
		l.StickyCookie = "NB_SRVID"
	}
	if config.Protocol != protoUDP {
		l.Admit = c.admitFunc(nb, config.Port, dp)
	}
	return l
}

// admitFunc checks the firewall before the throttle, so a blocked connection is not counted.
func (c *Cloud) admitFunc(nb *NodeBalancer, port int, dp *dataPlane) func(netip.Addr) bool {
	rules, limit := Rules{InboundPolicy: accept}, nb.Throttle
	if f := c.state.FirewallOf(nb.ID); f != nil && f.Status == enabled {
		rules = f.Rules
	}
	admits := rules.admits(port)
	return func(client netip.Addr) bool { return admits(client) && dp.throttle.allow(client, limit, time.Now()) }
}

func (c *Cloud) target(nb *NodeBalancer, node *Node) sim.Target {
	t := sim.Target{
		ID: strconv.Itoa(node.ID), Addr: node.Address, Weight: node.Weight, Unreachable: true,
		Backup: node.Mode == modeBackup, Draining: node.Mode == modeDrain || node.Mode == modeReject,
	}
	if in := c.backend(nb, node); in != nil {
		t.Addr, t.Unreachable = c.dialAddress(in, node.Address), false
	}
	return t
}

// shownStatus is the status in replies. Nodes that have no check have only been seen as Unknown.
func (c *Cloud) shownStatus(nb *NodeBalancer, config *Config, node *Node) string {
	if config.Check == none || config.Protocol == protoUDP && c.options.NoUDPHealth {
		return statusUnknown
	}
	return c.status(nb, config, node)
}

func (c *Cloud) status(nb *NodeBalancer, config *Config, node *Node) string {
	// Linode stops checking a backend in mode reject. That its status is then Unknown is a guess.
	if dp := c.planes[nb.ID]; dp != nil && node.Mode != modeReject {
		switch dp.plane.Health(config.planeProtocol(), config.Port, strconv.Itoa(node.ID)) {
		case sim.Healthy:
			return statusUp
		case sim.Unhealthy:
			return statusDown
		}
	}
	return statusUnknown
}

func (c *Config) planeProtocol() sim.Protocol {
	if c.Protocol == protoHTTPS {
		return sim.HTTP
	}
	return sim.Protocol(c.Protocol)
}

func (c *Config) planeAlgorithm() sim.Algorithm {
	switch {
	case c.Algorithm == "source", c.Algorithm == "ring_hash", c.Stickiness == "table", c.Stickiness == "source_ip":
		return sim.SourceHash
	case c.Algorithm == "leastconn":
		return sim.LeastConnections
	}
	return sim.RoundRobin
}

func (c *Config) proxyVersion() int { return map[string]int{"v1": 1, "v2": 2}[c.ProxyProtocol] }

// planeCheck returns the config's health check. It uses the traffic port, except for UDP,
// which has udp_check_port.
func (c *Config) planeCheck() *sim.Check {
	if c.Check == none {
		return nil
	}
	check := &sim.Check{
		Protocol: sim.HTTP, Path: c.CheckPath, Fall: c.CheckAttempts, Proxy: c.proxyVersion(),
		Interval: time.Duration(c.CheckInterval) * time.Second, Timeout: time.Duration(c.CheckTimeout) * time.Second,
	}
	if c.Protocol == protoUDP {
		check.Port = c.UDPCheckPort
	}
	switch c.Check {
	case "connection":
		check.Protocol = sim.TCP
	case "http_body":
		pattern, err := regexp.Compile(c.CheckBody)
		check.Accept = func(status int, body []byte) bool {
			return err == nil && status < http.StatusBadRequest && pattern.Match(body)
		}
	}
	return check
}

// throttle counts each client's connections per second. The second is not scaled, because
// clients run in real time.
type throttle struct {
	mu     sync.Mutex
	since  time.Time
	counts map[netip.Addr]int
}

func (t *throttle) allow(client netip.Addr, limit int, now time.Time) bool {
	if limit == 0 {
		return true
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	if now.Sub(t.since) >= time.Second {
		t.since, t.counts = now, map[netip.Addr]int{}
	}
	t.counts[client]++
	return t.counts[client] <= limit
}
