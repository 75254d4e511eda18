package linode

import (
	"cmp"
	"context"
	"crypto/sha256"
	"fmt"
	"maps"
	"net/http"
	"net/netip"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/linode/linodego/v2"

	"github.com/spanlb/spanlb/providers"
	"github.com/spanlb/spanlb/regions/v1alpha1"
)

const (
	// weight is the value that Linode's own controller sets, so that adoption rewrites no backend.
	weight = 100
	// maxEdits is how many backends of a port are changed one by one. More take
	// a rebuild, which costs a listing and a write.
	maxEdits = 2
	// rejectionTTL is how long an address that Linode rejected is left out.
	rejectionTTL = 5 * time.Minute
)

// backend is one node on one port. Linode's word for it is node.
type backend struct {
	// id is 0 for a backend made by a create or a rebuild, until the next listing.
	id      int
	address netip.AddrPort
	label   string
	up      bool
	// drifted is set if the mode or the weight is one that spanlb does not give a target.
	drifted bool
	// backup is set while the mode is backup: see [listener.backendMode].
	backup bool
	// draining is set while the mode is reject. Such a backend does not count as a target.
	draining bool
}

// target is a node's address, which gets one backend on every port.
type target struct {
	ip     netip.Addr
	name   string
	subnet int
	// drainPort is set only for a draining backend, and is the port that the backend has.
	drainPort uint16
}

func (t target) drains() bool { return t.drainPort != 0 }

func (l listener) address(t target) netip.AddrPort {
	return netip.AddrPortFrom(t.ip, cmp.Or(t.drainPort, l.nodePort))
}

func (l listener) node(t target) linodego.NodeBalancerNodeCreateOptions {
	o := linodego.NodeBalancerNodeCreateOptions{
		Address: l.address(t).String(), Label: backendLabel(t.name), Weight: weight, SubnetID: t.subnet,
	}
	if !l.udp() {
		o.Mode = linodego.ModeAccept
	}
	return o
}

// backendMode puts a node that joins a published balancer in mode backup until it is up. Linode sends traffic to a
// backend before its first check, and under policy Cluster a node is a target before its kube-proxy has started.
func (l listener) backendMode(c *config, e backendEdit) linodego.NodeMode {
	joining := e.old == nil || e.old.draining || e.old.backup && !e.old.up
	switch {
	case l.udp():
		return ""
	case e.new.drains():
		return linodego.ModeReject
	case joining && l.member.Published && l.member.HealthCheckNodePort == 0 && l.check != linodego.CheckNone &&
		slices.ContainsFunc(c.backends, func(b backend) bool { return b.up && !b.backup }):
		return linodego.ModeBackup
	}
	return linodego.ModeAccept
}

var notInLabel = regexp.MustCompile(`[^A-Za-z0-9_.-]`)

// backendLabel fits a node's name into 3 to 32 characters, and keeps it unique.
func backendLabel(name string) string {
	label := notInLabel.ReplaceAllString(name, "-")
	if label == name && len(name) >= 3 && len(name) <= 32 {
		return name
	}
	sum := sha256.Sum256([]byte(name))
	return fmt.Sprintf("%.21s_%x", label, sum[:5])
}

func (op *operation) listBackends(ctx context.Context, c *config) error {
	nodes, err := listAll(ctx, "the backends of port "+c.String(),
		func(ctx context.Context, o *linodego.ListOptions) ([]linodego.NodeBalancerNode, error) {
			return op.api.ListNodeBalancerNodes(ctx, op.balancer.id, c.id, o)
		})
	if err != nil {
		return err
	}
	if len(nodes) < len(c.backends) {
		// The listing may be stale, and adding a backend that it omits would duplicate it. Check the count.
		seen, err := op.api.GetNodeBalancerConfig(ctx, op.balancer.id, c.id)
		if err != nil {
			return explain(err, "read port %s", c.settings)
		}
		if n := seen.NodesStatus; n != nil && n.Up+n.Down > len(nodes) {
			return providers.Retry(nil, "Linode's listing of the backends of port %s is behind", c.settings)
		}
	}
	c.backends, c.backendsKnown, c.listedAt = make([]backend, len(nodes)), true, time.Now()
	for i, n := range nodes {
		// An address that does not parse matches no node, so its backend is removed.
		address, _ := netip.ParseAddrPort(n.Address)
		c.backends[i] = backend{
			id: n.ID, address: address, label: n.Label,
			up:      c.isUp(n.Status) && n.Mode != linodego.ModeReject,
			drifted: n.Weight != weight || !c.udp() && n.Mode != linodego.ModeAccept && n.Mode != linodego.ModeBackup,
			backup:  n.Mode == linodego.ModeBackup, draining: n.Mode == linodego.ModeReject,
		}
	}
	return nil
}

// isUp reads a backend's status. Linode may never give a verdict on a UDP backend, so there all but "down" is up.
func (c *config) isUp(status string) bool {
	return strings.EqualFold(status, "up") || c.udp() && !strings.EqualFold(status, "down")
}

// backendHealth maps each backend's address to whether it is healthy on each of the wanted ports that has a config.
func backendHealth(configs []*config, wanted []v1alpha1.Port) map[string]bool {
	healthyPorts, ports := map[netip.Addr]int{}, 0
	for _, c := range configs {
		i := slices.IndexFunc(wanted, c.isFor)
		if i >= 0 {
			ports++
		}
		for _, b := range c.backends {
			ip := b.address.Addr()
			if !ip.IsValid() || b.draining {
				continue
			}
			n := healthyPorts[ip]
			if i >= 0 && n == ports-1 && int32(b.address.Port()) == wanted[i].NodePort &&
				(b.up || c.check == linodego.CheckNone) {
				n++
			}
			healthyPorts[ip] = n
		}
	}
	health := make(map[string]bool, len(healthyPorts))
	for ip, n := range healthyPorts {
		health[ip.String()] = ports > 0 && n == ports
	}
	return health
}

// backendEdit is one change of a backend. old is nil for an addition, and new for a removal.
type backendEdit struct {
	old *backend
	new *target
}

// matchBackends pairs each wanted target with the backend of its address, if any, and returns the backends left over.
func matchBackends(c *config, l listener, want []target) (pairs []backendEdit, extra []*backend) {
	byIP := make(map[netip.Addr]*backend, len(c.backends))
	for i := range c.backends {
		b := &c.backends[i]
		if other := byIP[b.address.Addr()]; other == nil || other.address.Port() != l.nodePort {
			byIP[b.address.Addr()] = b
		}
	}
	kept := make(map[*backend]bool, len(want))
	for i := range want {
		b := byIP[want[i].ip]
		pairs, kept[b] = append(pairs, backendEdit{old: b, new: &want[i]}), true
	}
	for i := range c.backends {
		if !kept[&c.backends[i]] {
			extra = append(extra, &c.backends[i])
		}
	}
	return pairs, extra
}

// diffBackends returns the edits that turn a config's backends into the wanted ones, removals last.
func diffBackends(c *config, l listener, want []target) []backendEdit {
	pairs, extra := matchBackends(c, l, want)
	edits := slices.DeleteFunc(pairs, func(e backendEdit) bool {
		if e.new.drains() {
			return e.old == nil || e.old.draining
		}
		return e.old != nil && e.old.address.Port() == l.nodePort && !e.old.drifted && !e.old.draining &&
			(!e.old.backup || !e.old.up && l.check != linodego.CheckNone)
	})
	for _, b := range extra {
		edits = append(edits, backendEdit{old: b})
	}
	return edits
}

// switchesFamily reports whether single edits would mix IPv4 and IPv6 backends.
func switchesFamily(c *config, want []target) bool {
	return len(c.backends) > 0 && len(want) > 0 && c.backends[0].address.Addr().Is4() != want[0].ip.Is4()
}

func (e backendEdit) describe(c *config) string {
	switch {
	case e.endsDrain():
		return fmt.Sprintf("deleted the drained backend %s of port %s", e.old.label, c.settings)
	case e.new == nil, e.new.drains():
		return fmt.Sprintf("removed target %s from port %s", e.old.label, c.settings)
	case e.old == nil, e.old.draining:
		return fmt.Sprintf("added target %s to port %s", e.new.name, c.settings)
	}
	return fmt.Sprintf("updated target %s of port %s", e.new.name, c.settings)
}

// editBackends changes backends with one request each.
func (op *operation) editBackends(ctx context.Context, c *config, l listener, want []target) error {
	edits := diffBackends(c, l, want)
	if len(edits) == 0 {
		return nil
	}
	if slices.ContainsFunc(edits, func(e backendEdit) bool { return e.old != nil && e.old.id == 0 }) {
		if err := op.listBackends(ctx, c); err != nil {
			return err
		}
		edits = diffBackends(c, l, want)
	}
	// The edits point into the old slice, so applyEdit must work on a copy.
	c.backends = slices.Clone(c.backends)
	for len(edits) > 0 {
		i := 0
		if last := len(edits) - 1; len(c.backends) >= targetLimit(op.balancer.plan) && edits[last].new == nil {
			i = last // The config is full, so remove a backend first.
		}
		e := edits[i]
		var offered []target
		if e.new != nil {
			offered = []target{*e.new}
		}
		send := func() error { return op.applyEdit(ctx, c, l, e) }
		if err := op.writeConfig(ctx, offered, "change the backends of port "+c.String(), send); err != nil {
			return err
		}
		if op.Changed("%s", e.describe(c)); e.endsDrain() {
			op.out.Deferred++
		}
		edits = slices.Delete(edits, i, i+1)
	}
	return nil
}

func (op *operation) applyEdit(ctx context.Context, c *config, l listener, e backendEdit) (err error) {
	var n *linodego.NodeBalancerNode
	var options linodego.NodeBalancerNodeCreateOptions
	if e.new != nil {
		options = l.node(*e.new)
		options.Mode = l.backendMode(c, e)
	}
	switch {
	case e.new == nil:
		if err = op.api.DeleteNodeBalancerNode(ctx, op.balancer.id, c.id, e.old.id); isNotFound(err) {
			err = nil
		}
	case e.old == nil:
		n, err = op.api.CreateNodeBalancerNode(ctx, op.balancer.id, c.id, options)
	default:
		n, err = op.api.UpdateNodeBalancerNode(ctx, op.balancer.id, c.id, e.old.id,
			linodego.NodeBalancerNodeUpdateOptions(options))
	}
	if err != nil {
		return err
	}
	c.counts = staleCounts
	if e.old != nil {
		c.backends = slices.DeleteFunc(c.backends, func(b backend) bool { return b.id == e.old.id })
	}
	if n != nil {
		address := l.address(*e.new)
		c.backends = append(c.backends, backend{
			id: n.ID, address: address, label: n.Label,
			backup: options.Mode == linodego.ModeBackup, draining: e.new.drains(),
			up: e.old != nil && e.old.backup && e.old.up && e.old.address == address && !e.new.drains(),
		})
	}
	return nil
}

// staleCounts differs from any counts that Linode returns, so that config.updateFrom sees a change.
var staleCounts = linodego.NodeBalancerNodeStatus{Up: -1}

// rebuild sets a config and all its backends in one request.
func (op *operation) rebuild(ctx context.Context, c *config, l listener, cert certificate, want []target) error {
	// Linode recreates a backend that is sent without its id, which drops its connections. So list the ids first.
	if c.listedAt.Before(op.started) {
		if err := op.listBackends(ctx, c); err != nil {
			return err
		}
	}
	o := l.settings.options(cert)
	options := linodego.NodeBalancerConfigRebuildOptions{
		Port: o.Port, Protocol: o.Protocol, ProxyProtocol: o.ProxyProtocol, Algorithm: o.Algorithm,
		Stickiness: o.Stickiness, Check: o.Check, CheckInterval: o.CheckInterval, CheckTimeout: o.CheckTimeout,
		CheckAttempts: o.CheckAttempts, CheckPath: o.CheckPath, CheckBody: o.CheckBody,
		CheckPassive: o.CheckPassive, UDPCheckPort: o.UDPCheckPort,
		SSLCert: o.SSLCert, SSLKey: o.SSLKey, Nodes: make([]linodego.NodeBalancerConfigRebuildNodeOptions, len(want)),
	}
	if c.protocol == linodego.ProtocolHTTPS && l.protocol == c.protocol {
		options.CipherSuite = c.cipher
	}
	pairs, _ := matchBackends(c, l, want)
	backends := make([]backend, len(pairs))
	for i, e := range pairs {
		backends[i] = backend{address: l.address(*e.new), label: backendLabel(e.new.name), draining: e.new.drains()}
		if e.old != nil {
			backends[i].id = e.old.id
			backends[i].up = e.old.up && e.old.address == backends[i].address && !e.new.drains()
		}
		options.Nodes[i] = linodego.NodeBalancerConfigRebuildNodeOptions{
			ID: backends[i].id, NodeBalancerNodeCreateOptions: l.node(*e.new),
		}
		options.Nodes[i].Mode = l.backendMode(c, e)
		backends[i].backup = options.Nodes[i].Mode == linodego.ModeBackup
	}
	err := op.writeConfig(ctx, want, "update port "+l.String(), func() error {
		_, err := op.api.RebuildNodeBalancerConfig(ctx, op.balancer.id, c.id, options)
		return err
	})
	if err != nil {
		return err
	}
	edits := diffBackends(c, l, want)
	op.Changed("%s", describeRebuild(c, l, cert, edits))
	if !c.differs(l, cert) && !slices.ContainsFunc(edits, func(e backendEdit) bool { return !e.endsDrain() }) {
		op.out.Deferred++
	}
	c.settings, c.fingerprint, c.backends, c.counts = l.settings, cert.fingerprint, backends, staleCounts
	return nil
}

func describeRebuild(c *config, l listener, cert certificate, edits []backendEdit) string {
	var parts []string
	if c.settings != l.settings {
		parts = append(parts, "updated port "+l.String())
	}
	if cert.fingerprint != "" && cert.fingerprint != c.fingerprint {
		parts = append(parts, "replaced the certificate of port "+l.String())
	}
	const named = 3
	for _, e := range edits[:min(len(edits), named)] {
		parts = append(parts, e.describe(c))
	}
	if len(edits) > named {
		parts = append(parts, fmt.Sprintf("changed %d more targets", len(edits)-named))
	}
	return strings.Join(parts, ", ")
}

var addressField = regexp.MustCompile(`^(?:configs\[(\d+)\]\.)?(?:nodes\[(\d+)\]\.)?(?:address|subnet_id)$`)

// recordRejected records the offered addresses that err rejects, so that one bad node does not block the others. It
// reports whether any of them was not recorded before. byConfig has the targets of each config in the request.
func (op *operation) recordRejected(err error, byConfig ...[]target) (found bool) {
	maps.DeleteFunc(op.Memory.rejected, func(_ netip.Addr, r rejection) bool { return r.until.Before(op.started) })
	for _, r := range reasonsOf(err, http.StatusBadRequest) {
		groups := addressField.FindStringSubmatch(r.Field)
		if groups == nil {
			continue
		}
		var offered []target
		if c, _ := strconv.Atoi(groups[1]); c < len(byConfig) {
			offered = byConfig[c]
		}
		i, _ := strconv.Atoi(groups[2])
		if groups[2] == "" && len(offered) != 1 || i >= len(offered) ||
			op.Memory.rejected[offered[i].ip] != (rejection{}) {
			continue
		}
		if op.Memory.rejected == nil {
			op.Memory.rejected = map[netip.Addr]rejection{}
		}
		op.Memory.rejected[offered[i].ip] = rejection{
			reason: fmt.Sprintf("%.200s", r.Reason), until: op.started.Add(rejectionTTL),
		}
		found = true
	}
	if found {
		op.instances.Expire() // The node may have gone, or changed its address.
	}
	return found
}
