package gcp

import (
	"cmp"
	"context"
	"maps"
	"net/http"
	"time"

	"github.com/spanlb/spanlb/providers"
	"github.com/spanlb/spanlb/providers/internal/engine"
)

// Remove deletes the rules before the firewall rules that restrict them, and those before their address can become
// someone else's.
func (op *operation) Remove(ctx context.Context) error {
	return inOrder(ctx, op.readForDelete, op.readFronts, op.removeFronts, op.release, op.inheritCheck, op.await,
		func(ctx context.Context) error { return remove(ctx, op, op.services, *op.lb) }, op.await)
}

// StillExists leaves the question to confirmGone, which asks it once for the balancer and its parts.
func (op *operation) StillExists(context.Context, string) (bool, error) {
	op.notFound = true
	return false, nil
}

func (op *operation) RemoveParts(ctx context.Context) error {
	return inOrder(ctx, op.readForDelete, op.readUnlisted, op.admitLeftovers, op.checkUnused, op.removeFronts,
		func(ctx context.Context) error { return remove(ctx, op, op.addresses, op.own.addresses...) },
		func(ctx context.Context) error { return remove(ctx, op, op.groups, op.own.groups...) }, op.await,
		func(ctx context.Context) error { return op.refuseIfUsed(ctx, nil, heads(op.own.checks)) },
		func(ctx context.Context) error { return remove(ctx, op, op.checks, op.own.checks...) }, op.await,
		op.confirmGone)
}

// readUnlisted asks for the parts with fixed names just before the last part goes, in case the listings lag.
func (op *operation) readUnlisted(ctx context.Context) (err error) {
	if op.check() == nil || len(op.own.all()) > 1 {
		return nil
	}
	for _, family := range families {
		f := &front{family: family}
		err = cmp.Or(err,
			complete(ctx, op, op.addresses, &op.own.addresses, op.in(op.region, kindAddresses, op.addressPart(f).Name)))
		for _, role := range roles {
			if l := op.firewallCollection().join(op.firewallPart(f, role).Name); err == nil && op.managesFirewalls() {
				err = complete(ctx, op, op.firewalls, &op.own.firewalls, l)
			}
		}
	}
	return err
}

// confirmGone is for a balancer that has vanished, where this process did not delete its last part. In case that only
// means lost access, it sends a create that has no name: GCP refuses it with 400, or with 403 if the access is lost.
func (op *operation) confirmGone(ctx context.Context) error {
	if !op.notFound || op.Memory.emptied {
		return nil
	}
	err := op.api.send(ctx, request{
		budget: op.api.writes, method: http.MethodPost, path: op.in(op.region, kindChecks), body: []byte("{}"),
		what: "confirm that the balancer is gone",
	}, &operationState{})
	if statusOf(err) != http.StatusBadRequest {
		return err
	}
	// The access may have returned only just now.
	check, err := op.checks.read(ctx, op.in(op.region, kindChecks, op.newPart(checkSuffix).Name))
	if check != nil && check.partOf(op.Spec.Owner) {
		return providers.Working(time.Second, "the balancer is still there; reading it again")
	}
	return err
}

func (op *operation) readForDelete(ctx context.Context) error {
	if err := op.readParts(ctx); err != nil {
		return err
	}
	check := op.in(op.region, kindChecks, op.newPart(checkSuffix).Name)
	if err := complete(ctx, op, op.checks, &op.own.checks, check); err != nil {
		return err
	}
	if op.lb != nil {
		op.network = recordedNetwork(op.lb.meta)
	}
	for _, c := range op.own.checks {
		op.network = cmp.Or(op.network, recordedNetwork(c.meta))
	}
	return op.readFirewalls(ctx)
}

func (op *operation) removeFronts(ctx context.Context) error {
	return inOrder(ctx,
		func(ctx context.Context) error { return remove(ctx, op, op.rules, op.own.rules...) }, op.await,
		func(ctx context.Context) error {
			return op.explainHost(remove(ctx, op, op.firewalls, op.own.firewalls...))
		},
		op.await)
}

// release deletes the user's addresses, if the spec says so. The backend service's description, which shows that they
// were this balancer's, goes only afterwards.
func (op *operation) release(ctx context.Context) error {
	if !op.Spec.Release {
		return nil
	}
	for _, r := range op.holds() {
		a, err := op.addresses.read(ctx, op.in(op.region, kindAddresses, r.Name))
		if a != nil && a.prefix() == r.Prefix && len(a.Users) == 0 {
			err = remove(ctx, op, op.addresses, *a)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// inheritCheck gives the health check to the install that has the backend service, since it soon speaks for the parts.
func (op *operation) inheritCheck(ctx context.Context) error {
	check := op.check()
	if check == nil || op.Spec.Owner.Admit(check.Tags) == nil {
		return nil
	}
	want := healthCheck{meta{Name: check.Name, Tags: maps.Clone(check.Tags)}, probeOf(op.Spec, op.settings.Options)}
	maps.Copy(want.Tags, op.Spec.Owner.Tags())
	return update(ctx, op, op.checks, http.MethodPut, *check, want)
}

// checkUnused keeps parts that serve a backend service which is not the owner's, as after a person has erased its
// description to keep it. One that only borrows the health check keeps nothing else.
func (op *operation) checkUnused(ctx context.Context) error {
	var users []link
	for _, r := range where(op.own.rules, func(r rule) bool { return r.BackendService != "" }) {
		users = append(users, r.BackendService)
	}
	return op.refuseIfUsed(ctx, users, heads(op.own.groups))
}

// refuseIfUsed fails if one of these backend services, or one that uses one of the parts, is not the owner's.
func (op *operation) refuseIfUsed(ctx context.Context, users []link, parts []meta) error {
	for _, part := range parts {
		found, err := op.services.find(ctx, op.in(op.region, kindServices), string(part.Link), op.since)
		if err != nil {
			return err
		}
		for _, s := range found {
			users = append(users, s.Link)
		}
	}
	for _, l := range users {
		switch s, err := op.services.read(ctx, l); {
		case err != nil:
			return err
		case s == nil:
		case op.Spec.Owner.Admit(s.Tags) == nil:
			return engine.ErrChanged // The listing did not show the owner's balancer.
		default:
			return providers.NeedsUser(providers.ReasonNotOwned, "%s is not the Service's, and uses resources that "+
				"spanlb made for the Service; they are left until it no longer does", l)
		}
	}
	return nil
}
