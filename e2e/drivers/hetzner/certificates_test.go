package hetzner_test

import (
	"testing"

	"github.com/spanlb/spanlb/e2e/internal/sim"
	simulator "github.com/spanlb/spanlb/e2e/internal/sim/hetzner"
	"github.com/spanlb/spanlb/providers"
)

func (f *fixture) manage(domains string) {
	f.annotate("protocol=https", "certificate-type=managed", "http-managed-certificate-name=site",
		"http-managed-certificate-domains="+domains)
}

func (f *fixture) certificates() (ids []int64) {
	for _, c := range f.cloud.Certificates() {
		ids = append(ids, c.ID)
	}
	return ids
}

func TestCertificates(t *testing.T) {
	concurrently(t, map[string]func(*fixture){
		"a missing one stops a create, but not a running balancer": func(f *fixture) {
			f.annotate("protocol=https", "http-certificates=shop")
			f.refused("CertificateUnavailable", `"shop"`)
			equal(f, "the writes", len(f.Writes()), 0)
			id, err := f.cloud.AddCertificate("shop", "example.com")
			f.must(err)
			f.ensure()
			f.annotate("protocol=https", "http-certificates=typo")
			f.spec.Targets, f.spec.Ports[0].NodePort = f.spec.Targets[:1], 31000
			f.refused("CertificateUnavailable", `"typo"`)
			s := f.lb().Services[0]
			equal(f, "the balancer", []any{s.HTTP.Certificates, s.DestinationPort, f.targets()},
				[]any{[]int64{id}, 31000, []string{"node-000"}})
		},
		"new domains are served only once issued": func(f *fixture) {
			f.manage("example.com")
			f.ensure()
			old := f.certificates()
			issue := f.Inject(sim.Fault{Kind: sim.ActionHangs, Operation: "create_certificate"})
			f.manage("example.org")
			for range 2 {
				_, e := f.once()
				equal(f, "the result", []any{e.Kind, f.lb().Services[0].HTTP.Certificates},
					[]any{providers.KindWorking, old})
			}
			issue()
			f.ensure()
			equal(f, "the certificates", f.certificates(), f.lb().Services[0].HTTP.Certificates)
			equal(f, "the domains", f.cloud.Certificates()[0].Domains, []string{"example.org"})
			f.annotate()
			f.ensure()
			equal(f, "the certificates", f.certificates(), nil)
			equal(f, "the labels", f.lb().Labels, f.spec.Owner.Tags())
		},
		"a failed issuance is reported and tried again": func(f *fixture) {
			f.Inject(sim.Fault{Kind: sim.ActionFails, Operation: "create_certificate"})
			f.manage("example.com")
			f.refused("CertificateUnavailable", "dns_zone_not_found")
			out, _ := f.once()
			equal(f, "the addresses", len(out.Addresses), 0)
			f.restart()
			_, _ = f.once()
			equal(f, "the addresses", len(f.ensure().Addresses), 2)
			equal(f, "the certificates", len(f.certificates()), 1)
		},
		"one outlives no balancer that a person deleted": func(f *fixture) {
			f.manage("example.com")
			f.ensure()
			f.cloud.DeleteLoadBalancer(f.lb().ID)
			f.delete()
			equal(f, "the certificates", f.certificates(), nil)
		},
		"an adopted balancer keeps its own, which is never deleted": func(f *fixture) {
			f.manage("example.com")
			f.ensure()
			theirs := f.certificates()
			// Without labels the balancer can be adopted, while its certificate still belongs to the first Service.
			f.must(f.cloud.ChangeLoadBalancer(f.lb().ID, func(lb *simulator.LoadBalancer) { lb.Labels = nil }))
			f.spec.Adopt, f.spec.ID, f.spec.Owner.Service = []string{f.spec.ID}, "", "heir"
			f.ensure()
			equal(f, "the certificates", f.lb().Services[0].HTTP.Certificates, theirs)
			f.delete()
			equal(f, "the certificates", f.certificates(), theirs)
		},
		"another Service cannot borrow a managed one": func(f *fixture) {
			f.manage("example.com")
			f.ensure()
			f.spec.ID, f.spec.Owner.Namespace = "", "other"
			f.annotate("protocol=https", "http-certificates=site-nbg1")
			f.refused("CertificateUnavailable", "default/web")
		},
	})
}
