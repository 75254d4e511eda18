package gcp

import (
	"cmp"
	"context"
	"net/http"
	"slices"
	"strings"

	"github.com/spanlb/spanlb/providers"
	"github.com/spanlb/spanlb/providers/internal/engine"
)

// adoptee splits an entry of Spec.Adopt. It is the name of a backend service or a rule, with or without REGION/ before
// it, or a rule's address.
func adoptee(entry string) (region, key string) {
	if p := prefixOf(entry); p.IsValid() {
		return "", p.Addr().String()
	}
	if region, name, ok := strings.Cut(entry, "/"); ok {
		return region, name
	}
	return "", entry
}

// linksTo returns the backend services that a key names. It fails if the key names only a rule that has none.
func linksTo(key string, services []backendService, rules []rule) (links []link, err error) {
	for _, s := range where(services, func(s backendService) bool { return s.Name == key }) {
		links = append(links, s.Link)
	}
	for _, r := range where(rules, func(r rule) bool { return r.Name == key || r.prefix().Addr().String() == key }) {
		if r.BackendService == "" {
			err = engine.AdoptionFailed("%s leads to a target pool or a proxy, and only a passthrough balancer with "+
				"a backend service can be adopted; to keep its address, reserve it and list it on the Service", r.Link)
		} else if !slices.Contains(links, r.BackendService) {
			links = append(links, r.BackendService)
		}
	}
	if len(links) > 0 {
		return links, nil
	}
	return nil, err
}

func (op *operation) ByName(ctx context.Context, entry string) (found []backendService, _ error) {
	region, key := adoptee(entry)
	if region != "" && region != op.region {
		return nil, nil
	}
	services, err := op.services.find(ctx, op.in(op.region, kindServices), key, op.since)
	if err != nil {
		return nil, err
	}
	rules, err := op.rules.find(ctx, op.in(op.region, kindRules), key, op.since)
	if err != nil {
		return nil, err
	}
	links, err := linksTo(key, services, rules)
	for _, l := range links {
		s, err := op.services.read(ctx, l)
		if err != nil {
			return nil, err
		}
		if s != nil {
			found = append(found, *s)
		}
	}
	return found, err
}

func (op *operation) ExistsElsewhere(ctx context.Context, entry string) (bool, error) {
	services, err := everywhere[backendService](ctx, op.api, op.project, kindServices)
	if err != nil {
		return false, err
	}
	rules, err := everywhere[rule](ctx, op.api, op.project, kindRules)
	if err != nil {
		return false, err
	}
	region, key := adoptee(entry)
	links, err := linksTo(key, services, rules)
	other := first(services, func(s backendService) bool {
		in := s.Link.scope()
		return slices.Contains(links, s.Link) && in != op.region && in == cmp.Or(region, in)
	})
	if other == nil {
		return false, err
	}
	return true, op.CheckOtherRegion(entry, other.Resource())
}

// Adopt writes only the description. Later calls give the balancer a health check, groups and firewall rules of its
// own, and leave the old ones to whoever made them.
func (op *operation) Adopt(ctx context.Context, s backendService) error {
	// The balancer must not be reported as the owner's before the write has ended.
	op.lb = &s
	defer func() { op.lb = nil }()
	return inOrder(ctx,
		op.readParts, op.admitLeftovers, op.findNetwork, op.readFirewalls, op.readFronts, op.checkAdoptable,
		func(ctx context.Context) error {
			patch := retag{Tags: op.wantedTags(), Fingerprint: s.Fingerprint}
			return update(ctx, op, op.services, http.MethodPatch, s, patch)
		}, op.await)
}

func (op *operation) checkAdoptable(context.Context) error {
	refuse := func(format string, args ...any) error {
		return engine.AdoptionFailed("cannot adopt %s: "+format, append([]any{op.lb.Link}, args...)...)
	}
	for key := range op.lb.Tags {
		if strings.HasPrefix(key, providers.TagPrefix) {
			return refuse("its description has some of spanlb's tags; remove them")
		}
	}
	if want := schemeOf(op.Spec); op.lb.Scheme != want {
		return refuse("its scheme is %s, and the Service needs a passthrough balancer that is %s", op.lb.Scheme, want)
	}
	inFronts := 0
	for _, f := range where(op.fronts, func(f *front) bool { return len(f.rules) > 0 }) {
		inFronts += len(f.rules)
		theirs := func(user link) bool {
			return !slices.ContainsFunc(f.rules, func(r rule) bool { return r.Link == user })
		}
		switch {
		case !f.wanted:
			return refuse("it serves %s and the Service does not; add the family, or delete %s",
				f.family, f.rules[0].Link)
		case f.address != nil && slices.ContainsFunc(f.address.Users, theirs):
			return refuse("it shares %s with another balancer, which spanlb's firewall rules could cut off",
				f.address.Link)
		case slices.ContainsFunc(f.rules, func(r rule) bool { return len(r.SourceIPRanges) > 0 }):
			return refuse("it has a rule that steers traffic by its source")
		}
	}
	if inFronts < len(op.own.rules) {
		return refuse("it has several addresses of one family; delete the rules of all but one")
	}
	if len(op.holds()) < len(op.Spec.Reserved) {
		return refuse("it does not have the reserved addresses that the Service lists")
	}
	return nil
}
