// Package explain reports what a Service's stable name answers, and why.
package explain

import (
	"cmp"
	"context"
	"fmt"
	"math"
	"net/netip"
	"slices"
	"strings"

	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/spanlb/spanlb/dnsname"
	"github.com/spanlb/spanlb/orchestrator/internal/command/snapshot"
	"github.com/spanlb/spanlb/orchestrator/internal/command/status"
	"github.com/spanlb/spanlb/providers"
	"github.com/spanlb/spanlb/regions/v1alpha1"
)

// Collect explains the one Service that q names. from is the client, or the zero Addr.
func Collect(ctx context.Context, r client.Reader, q status.Query, c dnsname.Config, from netip.Addr) (*Report, error) {
	state, err := status.Collect(ctx, r, q)
	if err != nil {
		return nil, err
	}
	svc, objects := state.Services[0], snapshot.New()
	if err := objects.LoadBalancers(ctx, r, svc.Namespace); err != nil {
		return nil, err
	}
	balancers := objects.Balancers[snapshot.Key{Namespace: svc.Namespace, Name: svc.Name}]
	for _, rb := range balancers {
		// The name outlives a Service that was removed by force.
		svc.Hostname = cmp.Or(svc.Hostname, rb.Spec.DNS.Hostname)
	}
	if svc.Hostname == "" {
		return nil, fmt.Errorf("%s/%s has no stable name; see `spanlb status %[1]s/%[2]s`, and that the controller "+
			"has --zone", svc.Namespace, svc.Name)
	}
	e, err := dnsname.Explain(ctx, c, balancers, from)
	if err != nil {
		return nil, err
	}
	report := &Report{Namespace: svc.Namespace, Name: svc.Name, Hostname: svc.Hostname, Client: from, Place: e.Place}
	report.addAnswers("A", e.A)
	report.addAnswers("AAAA", e.AAAA)
	for _, region := range svc.Regions {
		row := regionOf(region, balancers, e)
		if report.Regions = append(report.Regions, row); region.Drain != nil && row.LeftOut == "" {
			report.note("%s/%s is drained or loses its last node, but is answered, "+
				"as no region without a drain is healthy", row.Provider, row.Region)
		}
	}
	report.addNotes(e, c.GeoDB != "", svc.Problems)
	for _, p := range state.Problems {
		report.note("%s", p.Message)
	}
	return report, nil
}

func (r *Report) addAnswers(recordType string, answers []dnsname.Answer) {
	for _, a := range answers {
		r.Answers = append(r.Answers, Answer{recordType, a.Share, a.Addresses})
	}
}

func regionOf(state status.Region, balancers []*v1alpha1.RegionalBalancer, e *dnsname.Explanation) Region {
	region := Region{Provider: state.Provider, Region: state.Region, Generation: state.Generation}
	for _, rb := range balancers {
		part, published := e.Parts[rb]
		if published && rb.Spec.Provider == state.Provider && rb.Spec.Region == state.Region &&
			rb.Spec.Generation == state.Generation {
			region.IPv4Share, region.DualStackShare, region.LeftOut = part.IPv4, part.DualStack, part.LeftOut
			if !math.IsInf(part.Distance, 1) {
				region.DistanceKM = &part.Distance
			}
			return region
		}
	}
	region.LeftOut = "it is not published (" + state.Phase + ")"
	if v1alpha1.Phase(state.Phase).InDNS() && len(state.Addresses) > 0 {
		region.LeftOut = "it is internal, and another balancer is public"
	} else if len(state.Problems) > 0 {
		region.LeftOut += ": " + state.Problems[0].Message
	}
	return region
}

func (r *Report) note(format string, args ...any) {
	r.Notes = append(r.Notes, fmt.Sprintf(format, args...))
}

func (r *Report) addNotes(e *dnsname.Explanation, hasDatabase bool, problems []status.Problem) {
	switch {
	case len(r.Answers) == 0:
		r.note("no region is published, so the name does not exist")
	case e.Unhealthy:
		r.note("no region is healthy, so every client gets all")
	case !e.Steered && r.Client.IsValid():
		r.note("all clients get the same, as the Service does not have spanlb.dev/dns-routing: nearest")
	case e.Steered && !r.Client.IsValid():
		r.note("this is for a client that cannot be placed; name one with --client")
	case e.Steered && e.Place == "" && hasDatabase:
		r.note("the client is in neither the database nor a mapped range, so it gets all regions")
	case e.Steered && e.Place == "":
		r.note("the client is in no mapped range; if the server has a geo database, give a copy with --dns-geo-db")
	case e.Steered && !slices.ContainsFunc(r.Regions, func(region Region) bool {
		return region.DistanceKM != nil || region.Provider+"/"+region.Region == e.Place
	}):
		r.note("no distance from %s to a region is known, so the client gets all; check the range's region, "+
			"or map it to coordinates", e.Place)
	}
	if len(e.WithholdingAAAA) > 0 {
		r.note("AAAA is withheld, as there is no IPv6 address in %s; with spanlb.dev/dns-aaaa: always, "+
			"the other regions would get all dual-stack clients", strings.Join(e.WithholdingAAAA, ", "))
	}
	for _, p := range problems {
		// A bad annotation leaves the last accepted settings in force.
		if p.Reason == "NotSteered" || p.Reason == providers.ReasonInvalidAnnotation {
			r.note("%s", p.Message)
		}
	}
	if slices.ContainsFunc(r.Regions, func(r Region) bool { return strings.Contains(r.LeftOut, "probes") }) {
		r.note("the probes were made from this machine; each server goes by its own")
	}
}
