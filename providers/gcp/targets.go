package gcp

import (
	"context"
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"time"

	"github.com/spanlb/spanlb/providers"
	"github.com/spanlb/spanlb/providers/internal/engine"
	"github.com/spanlb/spanlb/providers/internal/targets"
	"github.com/spanlb/spanlb/regions"
)

// maxEndpoints is how many instances one request attaches or detaches.
const maxEndpoints = 500

// group is a network endpoint group. It holds the targets of one zone and subnet, and stays when it becomes empty, so
// that they can drain and return quickly.
type group struct {
	meta
	Type       string `json:"networkEndpointType"`
	Network    link   `json:"network"`
	Subnetwork link   `json:"subnetwork"`
	Size       int    `json:"size,omitempty"`
}

type endpoint struct {
	Instance string `json:"instance"`
}

// targetLimit follows GKE, except that GKE gives an internal balancer only 25 nodes under policy Cluster.
func targetLimit(spec providers.Spec) int {
	if isLocal(spec) && !spec.Internal {
		return 3000
	}
	return 250
}

// readTargets reads the present targets, and chooses the wanted ones.
func (op *operation) readTargets(ctx context.Context) error {
	current, known := map[string]bool{}, true
	for _, g := range op.own.groups {
		health, err := op.healthOf(ctx, g)
		if err != nil {
			return err
		}
		// A resync reads only the health, as long as that names the members that the last call saw.
		members, remembered := op.Memory.members[g.Link]
		if !remembered || len(members) != g.Size || !slices.Equal(members, sortedKeys(health)) {
			if members, err = op.membersOf(ctx, g); err != nil {
				return err
			}
		}
		op.Memory.members[g.Link] = members
		for _, name := range members {
			current[targetKey(g.Link, name)] = health[name]
		}
		known = known && (len(members) == 0 || len(health) > 0)
	}
	op.current, op.healthKnown = current, known
	if !op.Serving() {
		op.choose()
		return nil
	}
	for _, since := range []time.Time{time.Now().Add(-instancesLast), op.Spec.Since} {
		if err := op.instances.Of(op.region).Sync(ctx, since); err != nil {
			return err
		}
		if op.choose(); !op.needsNewInstances() {
			break
		}
	}
	return nil
}

func (op *operation) choose() {
	op.choice = targets.Choose(op.Spec,
		targets.Cloud[string]{Current: op.current, Key: op.keyOf, Limit: targetLimit(op.Spec)})
}

func (op *operation) keyOf(n *regions.Node) (string, error) {
	// A target whose node names it stays one, whatever a listing shows.
	if names, _ := op.namesOf(n); len(names) == 1 {
		if _, ok := op.current[names[0]]; ok {
			return names[0], nil
		}
	}
	vm, _, err := op.nicOf(n)
	return vm.key(), err
}

func (op *operation) membersOf(ctx context.Context, g group) (names []string, _ error) {
	found, err := pages[[]struct{ NetworkEndpoint endpoint }](ctx, op.api, request{
		budget: op.api.reads, method: http.MethodPost, path: g.Link.join("listNetworkEndpoints"), body: []byte("{}"),
		what: "list the members of " + g.Link.String(),
	})
	for _, e := range slices.Concat(found...) {
		names = append(names, strings.Clone(link(e.NetworkEndpoint.Instance).name())) // Lets go of the URL.
	}
	slices.Sort(names)
	return slices.Compact(names), err
}

// healthOf says of each instance whether it passes its checks in all families. It is empty if GCP does not say.
func (op *operation) healthOf(ctx context.Context, g group) (map[string]bool, error) {
	if !op.Serving() || g.Size == 0 || op.lb == nil || len(op.own.rules) == 0 ||
		!slices.Contains(op.lb.groups(), g.Link) {
		return nil, nil
	}
	var reply struct {
		HealthStatus []struct {
			Instance                     link
			HealthState, IPv6HealthState string
		}
	}
	body, _ := json.Marshal(map[string]link{"group": g.Link}) // A link has a JSON form.
	err := op.api.send(ctx, request{
		budget: op.api.reads, method: http.MethodPost, path: op.lb.Link.join("getHealth"), body: body,
		what: "read the targets' health",
	}, &reply)
	switch {
	case engine.IsKind(err, providers.KindThrottled):
		return nil, err
	case engine.HasReason(err, providers.ReasonUnauthorized):
		op.Warn(providers.AsError(err).Problem)
	}
	// After any other failure the targets can still be updated. An instance may have an entry for each rule.
	health := map[string]bool{}
	for _, s := range reply.HealthStatus {
		for _, f := range familiesOf(op.Spec) {
			if state := map[family]string{ipv4: s.HealthState, ipv6: s.IPv6HealthState}[f]; state != "" {
				sofar, seen := health[s.Instance.name()]
				health[s.Instance.name()] = (sofar || !seen) && state == "HEALTHY"
			}
		}
	}
	return health, nil
}

// additions returns the targets to add for which there is room, by the group that they belong in.
func (op *operation) additions() (adds map[link][]targets.Target[string], subnets map[link]link) {
	adds, subnets = map[link][]targets.Target[string]{}, map[link]link{}
	room := max(0, targetLimit(op.Spec)-len(op.current))
	for _, t := range op.choice.Add[:min(room, len(op.choice.Add))] {
		if vm, nic, err := op.nicOf(t.Node); err == nil {
			sum := sha256.Sum256([]byte(nic.Subnetwork))
			l := vm.SelfLink.parent().parent().join(kindGroups, op.newPart(fmt.Sprintf("%x", sum[:4])).Name)
			adds[l], subnets[l] = append(adds[l], t), nic.Subnetwork
		}
	}
	return adds, subnets
}

func (op *operation) createGroups(ctx context.Context) error {
	_, subnets := op.additions()
	for _, l := range sortedKeys(subnets) {
		if slices.ContainsFunc(op.own.groups, func(g group) bool { return g.Link == l }) {
			continue
		}
		g := group{
			meta: meta{Name: l.name(), Tags: op.Spec.Owner.Tags()},
			Type: "GCE_VM_IP", Network: op.network, Subnetwork: subnets[l],
		}
		if err := createPart(ctx, op, op.groups, l.parent(), g); err != nil {
			return err
		}
	}
	return nil
}

func (op *operation) attach(ctx context.Context) error {
	// A balancer with rules and no targets, such as a preserved one, must not open under its old firewall rules.
	closed := op.Spec.KeepClosed || len(op.current) == 0 && len(op.own.rules) > 0
	if closed && !op.accessApplied() {
		return nil
	}
	adds, _ := op.additions()
	for _, g := range op.own.groups {
		if err := op.TryDefer(op.move(ctx, g, "attach", "added", adds[g.Link])); err != nil {
			return err
		}
	}
	return nil
}

func (op *operation) detach(ctx context.Context) error {
	going := op.choice.Remove
	if waiting := len(op.choice.Add); waiting > 0 {
		// The new targets found no room, or were refused. So only some of the old ones go, and never the last.
		going = going[:min(len(going), waiting, len(op.current)/2)]
	}
	for _, g := range op.own.groups {
		members := where(going, func(t targets.Target[string]) bool {
			name := link(t.Key).name()
			return t.Key == targetKey(g.Link, name) && slices.Contains(op.Memory.members[g.Link], name)
		})
		if err := op.TryDefer(op.move(ctx, g, "detach", "removed", members)); err != nil {
			return err
		}
	}
	return nil
}

// move attaches targets to a group, or detaches them.
func (op *operation) move(ctx context.Context, g group, verb, done string, all []targets.Target[string]) error {
	if len(all) == 0 {
		return nil
	}
	var endpoints []endpoint
	var names []string
	for _, t := range all[:min(len(all), maxEndpoints)] {
		endpoints, names = append(endpoints, endpoint{link(t.Key).name()}), append(names, t.String())
	}
	return modify(ctx, op, op.groups, g, change{
		what: verb + " targets in " + g.Link.scope(), method: http.MethodPost,
		done:   fmt.Sprintf("%s targets %.300s", done, strings.Join(names, ", ")),
		target: g.Link, path: g.Link.join(verb + "NetworkEndpoints"), store: op.groups,
		body: map[string][]endpoint{"networkEndpoints": endpoints},
	})
}
