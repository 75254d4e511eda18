package placement_test

import (
	"fmt"
	"maps"
	"math/rand/v2"
	"reflect"
	"slices"
	"strings"
	"testing"

	"k8s.io/apimachinery/pkg/labels"

	"github.com/spanlb/spanlb/placement"
	"github.com/spanlb/spanlb/regions"
)

var (
	clouds   = []string{"hetzner", "linode"}
	accounts = []placement.Account{{Name: "h", Provider: "hetzner"}, {Name: "l", Provider: "linode"}}
)

// node takes "name provider/region" and then any of excluded, disrupted,
// deleting and key=value.
func node(text string) *regions.Node {
	words := strings.Fields(text)
	n := &regions.Node{
		Name: words[0], Labels: map[string]string{},
		Excluded: slices.Contains(words, "excluded"), Disrupted: slices.Contains(words, "disrupted"),
		Deleting: slices.Contains(words, "deleting"),
	}
	n.Region.Provider, n.Region.Name, _ = strings.Cut(words[1], "/")
	for _, word := range words[2:] {
		if key, value, ok := strings.Cut(word, "="); ok {
			n.Labels[key] = value
		}
	}
	return n
}

func names(nodes []*regions.Node) string {
	var all []string
	for _, n := range nodes {
		all = append(all, n.Name)
	}
	return strings.Join(all, ",")
}

func describe(r placement.Result) []string {
	var lines []string
	for _, b := range r.Balancers {
		line := fmt.Sprintf("%s@%s [%s]", b.Region, b.Account, names(b.Nodes))
		others := slices.DeleteFunc(slices.Clone(b.Standby), func(n *regions.Node) bool {
			return slices.Contains(b.Nodes, n)
		})
		for _, extra := range [][2]string{
			{"standby", names(others)}, {"unplaced", names(b.Unplaced)}, {"forbidden", b.Forbidden},
		} {
			if extra[1] != "" {
				line += " " + extra[0] + " " + extra[1]
			}
		}
		lines = append(lines, line)
	}
	for _, s := range r.Skipped {
		lines = append(lines, "skipped "+s.Node)
	}
	for _, name := range r.Excluded {
		lines = append(lines, "excluded "+name)
	}
	return lines
}

func local(pods map[string]placement.Pods) placement.Service {
	return placement.Service{Workload: placement.Workload{Local: true, Pods: pods}}
}

func TestPlace(t *testing.T) {
	team := func(name string) labels.Selector { return labels.SelectorFromSet(labels.Set{"team": name}) }
	twoProjects := []placement.Account{
		{Name: "one", Provider: "hetzner", Selector: team("1")},
		{Name: "two", Provider: "hetzner", Selector: team("2")},
	}
	nbg1 := regions.Region{Provider: "hetzner", Name: "nbg1"}
	for name, tc := range map[string]struct {
		nodes    []string
		accounts []placement.Account
		service  placement.Service
		want     []string
	}{
		"each balancer targets its own region": {
			nodes: []string{"a hetzner/nbg1", "b hetzner/fsn1", "c hetzner/nbg1", "d linode/us-east"},
			want:  []string{"hetzner/fsn1@h [b]", "hetzner/nbg1@h [a,c]", "linode/us-east@l [d]"},
		},
		"ineligible nodes": {
			nodes: []string{"a hetzner/nbg1", "b hetzner/nbg1 excluded", "c hetzner/nbg1 disrupted",
				"d hetzner/nbg1 deleting", "e hetzner/fsn1 disrupted", "f hetzner/hel1 excluded"},
			want: []string{"hetzner/nbg1@h [a] standby c,d", "excluded f"},
		},
		"nodes that cannot be placed fail no other": {
			nodes: []string{"a hetzner/nbg1", "b hetzner/", "c /nbg1", "d linode/", "e /fsn1"},
			want:  []string{"hetzner/nbg1@h [a] unplaced b,c", "skipped b", "skipped c", "skipped d", "skipped e"},
		},
		"a provider with no account is wanted all the same": {
			nodes: []string{"a gcp/europe-west4"},
			want:  []string{"gcp/europe-west4@ [a]"},
		},
		"Local takes ready Pods, else terminating ones, else none yet": {
			nodes: []string{"a hetzner/nbg1", "b hetzner/nbg1", "c hetzner/fsn1", "d hetzner/fsn1", "e hetzner/hel1",
				"f linode/us-east"},
			service: local(map[string]placement.Pods{
				"a": placement.Ready, "b": placement.Terminating, "c": placement.Terminating, "d": placement.Starting,
				"e": placement.Starting, "gone": placement.Ready,
			}),
			want: []string{"hetzner/fsn1@h [c] standby d", "hetzner/hel1@h [] standby e",
				"hetzner/nbg1@h [a] standby b"},
		},
		"Local keeps a tainted node only while it serves": {
			nodes: []string{"a hetzner/nbg1 disrupted", "b hetzner/fsn1 disrupted", "c hetzner/hel1 excluded"},
			service: local(map[string]placement.Pods{
				"a": placement.Ready, "b": placement.Starting, "c": placement.Ready,
			}),
			want: []string{"hetzner/nbg1@h [a]", "excluded c"},
		},
		"region list and node selector": {
			nodes: []string{"a hetzner/nbg1 team=1", "b hetzner/nbg1", "c hetzner/fsn1 team=1", "d linode/us-east"},
			service: placement.Service{
				InRegion:  func(r regions.Region) bool { return r.Name != "fsn1" },
				Selectors: map[string]labels.Selector{"hetzner": team("1")},
			},
			want: []string{"hetzner/nbg1@h [a]", "linode/us-east@l [d]"},
		},
		"one account has a region": {
			nodes: []string{"a hetzner/nbg1 team=1", "b hetzner/nbg1 team=2", "c hetzner/nbg1"}, accounts: twoProjects,
			want: []string{"hetzner/nbg1@one [a] unplaced c", "skipped b", "skipped c"},
		},
		"a balancer keeps its account": {
			nodes: []string{"a hetzner/nbg1 team=1", "b hetzner/nbg1 team=2"}, accounts: twoProjects,
			service: placement.Service{Accounts: map[regions.Region]string{nbg1: "two"}},
			want:    []string{"hetzner/nbg1@two [b]", "skipped a"},
		},
		"a forbidden account is passed over, or named": {
			nodes:    []string{"a hetzner/nbg1 team=1", "b hetzner/nbg1 team=2", "c hetzner/fsn1 team=1"},
			accounts: twoProjects,
			service:  placement.Service{MayUse: func(account string) bool { return account == "two" }},
			want:     []string{"hetzner/fsn1@ [c] forbidden one", "hetzner/nbg1@two [b]", "skipped a"},
		},
		"on-premises accounts never take a cloud's nodes": {
			nodes: []string{"a self-managed/ams", "b /ams", "c hetzner/ams team=1", "d /lab team=1"},
			accounts: []placement.Account{
				{Name: "racks", Provider: "metallb", OnPremises: true, Sites: []string{"ams"}},
				{Name: "appliance", Provider: "static", OnPremises: true, Selector: team("1")},
			},
			want: []string{"hetzner/ams@ [c]", "metallb/ams@racks [a,b]", "static/lab@appliance [d]"},
		},
	} {
		t.Run(name, func(t *testing.T) {
			var nodes []*regions.Node
			for _, text := range tc.nodes {
				nodes = append(nodes, node(text))
			}
			if tc.accounts == nil {
				tc.accounts = accounts
			}
			got := describe(placement.NewMap(nodes, tc.accounts, clouds).Place(tc.service))
			if !slices.Equal(got, tc.want) {
				t.Errorf("got  %q\nwant %q", got, tc.want)
			}
		})
	}
}

// eachCluster calls check with 2,000 seeded random clusters.
func eachCluster(t *testing.T, check func(r *rand.Rand, nodes []*regions.Node, pods map[string]placement.Pods) error) {
	t.Helper()
	places := []string{
		"hetzner/nbg1", "hetzner/fsn1", "linode/us-east", "linode/nbg1", "gcp/europe-west4", "hetzner/", "/nbg1",
	}
	states := []string{"", "", "", "excluded", "disrupted", "deleting", "disrupted deleting"}
	for seed := range uint64(2000) {
		r := rand.New(rand.NewPCG(seed, 0))
		var nodes []*regions.Node
		pods := map[string]placement.Pods{}
		for i := range r.IntN(12) {
			n := node(fmt.Sprint("n", i, " ", places[r.IntN(len(places))], " ", states[r.IntN(len(states))]))
			nodes, pods[n.Name] = append(nodes, n), placement.Pods(r.IntN(int(placement.Ready)+1))
		}
		if err := check(r, nodes, pods); err != nil {
			t.Fatalf("seed %d: %v", seed, err)
		}
	}
}

func TestInputOrderIsIrrelevant(t *testing.T) {
	eachCluster(t, func(r *rand.Rand, nodes []*regions.Node, pods map[string]placement.Pods) error {
		s := placement.Service{Workload: placement.Workload{Local: r.IntN(2) == 0, Pods: pods}}
		all := append(slices.Clone(accounts), placement.Account{Name: "h2", Provider: "hetzner"})
		want := placement.NewMap(nodes, all, clouds).Place(s)
		r.Shuffle(len(nodes), reflect.Swapper(nodes))
		r.Shuffle(len(all), reflect.Swapper(all))
		if got := placement.NewMap(nodes, all, clouds).Place(s); !reflect.DeepEqual(got, want) {
			return fmt.Errorf("shuffled %q; was %q", describe(got), describe(want))
		}
		return nil
	})
}

// Placement takes another code path when there are fewer Pods than nodes. Both must give the same result.
func TestNodesWithoutPodsNeedNoEntry(t *testing.T) {
	eachCluster(t, func(_ *rand.Rand, nodes []*regions.Node, pods map[string]placement.Pods) error {
		m := placement.NewMap(nodes, accounts, clouds)
		for _, n := range nodes[min(len(nodes), 2):] {
			pods[n.Name] = placement.NoPods
		}
		want := describe(m.Place(local(pods)))
		maps.DeleteFunc(pods, func(_ string, p placement.Pods) bool { return p == placement.NoPods })
		if got := describe(m.Place(local(pods))); !slices.Equal(got, want) {
			return fmt.Errorf("got %q, want %q", got, want)
		}
		return nil
	})
}

func TestNoTargetIsOutsideItsRegionOrExcluded(t *testing.T) {
	eachCluster(t, func(r *rand.Rand, nodes []*regions.Node, pods map[string]placement.Pods) error {
		s := placement.Service{Workload: placement.Workload{Local: r.IntN(2) == 0, Pods: pods}}
		for _, b := range placement.NewMap(nodes, accounts, clouds).Place(s).Balancers {
			for _, n := range slices.Concat(b.Nodes, b.Standby) {
				if n.Region != b.Region || n.Excluded {
					return fmt.Errorf("%s has %+v", b.Region, n)
				}
			}
		}
		return nil
	})
}

func TestLocalRegionsAreAmongClustersButForDrainingNodes(t *testing.T) {
	exceptions := 0
	eachCluster(t, func(_ *rand.Rand, nodes []*regions.Node, pods map[string]placement.Pods) error {
		m := placement.NewMap(nodes, accounts, clouds)
		everywhere := m.Place(placement.Service{}).Balancers
		for _, b := range m.Place(local(pods)).Balancers {
			if slices.ContainsFunc(everywhere, func(c placement.Balancer) bool { return c.Region == b.Region }) {
				continue
			}
			if exceptions++; len(b.Nodes) == 0 ||
				slices.ContainsFunc(b.Nodes, func(n *regions.Node) bool { return !n.Disrupted }) {
				return fmt.Errorf("only Local wants %s, for nodes %s", b.Region, names(b.Nodes))
			}
		}
		return nil
	})
	if exceptions == 0 {
		t.Error("no cluster had a region of draining nodes")
	}
}
