package conformance

import (
	"fmt"
	"net/http"
	"net/netip"
	"path"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"

	"github.com/spanlb/spanlb/providers"
)

// IsGCPWrite is [Harness.IsWrite] for GCP, where some reads are POSTs, and a key may name any URL for its tokens.
func IsGCPWrite(r *http.Request, _ []byte) bool {
	reads := []string{"getHealth", "listNetworkEndpoints", "wait"}
	return r.Method != http.MethodGet && strings.Contains(r.URL.Path, "/compute/v1/") &&
		(r.Method != http.MethodPost || !slices.Contains(reads, path.Base(r.URL.Path)))
}

// WritesGCPFirewalls reports whether a GCP account leaves the region's firewall rules to the driver.
func (h Harness) WritesGCPFirewalls() bool {
	return h.Account.Region(h.Region).Options["manage-firewall-rules"] != "false"
}

// AdmitNobody limits a spec's clients to a range that is kept for documentation.
func AdmitNobody(spec *providers.Spec) {
	spec.SourceRanges = []netip.Prefix{netip.MustParsePrefix("192.0.2.0/24")}
}

func (l Live) gcpExperiments() []Experiment {
	firewall := Experiment{
		Name: "firewall-by-address", run: firewallByAddress,
		Claim: "Firewall rules that name only the balancer's address admit checks, and admit or deny a client.",
	}
	if !l.WritesGCPFirewalls() {
		firewall.Lacks = "the account has manage-firewall-rules: false"
	}
	return []Experiment{
		firewall,
		{Name: "none-healthy", Claim: "If no node is healthy, all get traffic.", run: noneHealthy},
		{
			Name: "edit-description", Claim: "The descriptions of a backend service and its check can be changed.",
			run: storesEdit(func(spec *providers.Spec) {
				spec.Owner.Install, spec.Owner.Inherits = "second-install", spec.Owner.Install
			}),
		},
		{
			Name: "add-udp", Claim: "A backend service with a TCP rule can be changed to carry UDP too.",
			run: storesEdit(func(spec *providers.Spec) {
				spec.Ports = append(spec.Ports, port(FrontPort, 0))
				spec.Ports[1].Name, spec.Ports[1].Protocol = "udp", corev1.ProtocolUDP
			}),
		},
	}
}

// storesEdit returns an experiment on whether the cloud lets the driver make an edit.
func storesEdit(edit func(*providers.Spec)) func(*experiment) (bool, string) {
	return func(x *experiment) (bool, string) {
		first := x.live.Backends.Old.Names[0]
		x.converge(first)
		edit(&x.spec)
		if e := x.refusal(providers.ReasonCloudRejected); e != nil {
			return false, e.Message
		}
		x.converge(first)
		return true, "the edit was stored, and the balancer served after it"
	}
}

// firewallByAddress leaves the Service without source ranges, so that only GCP can keep a client out.
func firewallByAddress(x *experiment) (bool, string) {
	first := x.live.Backends.Old.Names[0]
	x.converge(first)
	AdmitNobody(&x.spec)
	for _, w := range x.ensure(x.driver, &x.spec).Warnings {
		if w.Reason == "ForeignFirewall" {
			x.fatalf("%s", w.Message)
		}
	}
	x.sleep(x.live.Watch)
	got, healthy := x.during(x.ask, x.live.Watch/3, func() {}), x.health().Healthy
	// The silence means nothing unless the balancer answers again.
	x.spec.SourceRanges = nil
	x.converge(first)
	return got.failed == got.sent && healthy == 1, fmt.Sprintf(
		"%s after this machine was excluded, %d of %d requests were answered, and %d of 1 targets were healthy",
		x.live.Watch, got.sent-got.failed, got.sent, healthy)
}

func noneHealthy(x *experiment) (bool, string) {
	const deadPort = 1
	both := x.live.Backends.Old.Names
	x.spec.Targets = x.Nodes[:2]
	x.converge(both[:]...)
	x.spec.HealthCheckNodePort = deadPort
	x.waitFor("without a healthy target", func() bool { return x.health().Healthy == 0 })
	got := x.during(x.ask, x.live.Watch, func() {})
	// A short watch may have sent too few requests to reach both.
	for got.failed == 0 && len(got.answers) < len(both) && got.sent < 5*samples {
		got.add(x.ask())
	}
	return got.failed == 0 && len(got.answers) == len(both),
		fmt.Sprintf("with no healthy node, %d of the 2 answered, and %s", len(got.answers), got)
}
