package linode_test

import (
	"context"
	"errors"
	"testing"
	"time"

	"github.com/linode/linodego/v2"

	"github.com/spanlb/spanlb/e2e/internal/sim"
	"github.com/spanlb/spanlb/e2e/internal/sim/linode"
	"github.com/spanlb/spanlb/e2e/internal/sim/simtest"
)

func TestAccountsAndTokens(t *testing.T) {
	f, ctx := start(t, linode.Options{}), t.Context()
	options := createOptions{Region: region, Label: new("web")}
	nb := f.create(options)
	as := func(access linode.Access) *linodego.Client {
		f.cloud.AddToken("second", access)
		return f.client("second", "v4")
	}

	stranger := as(linode.Access{Account: "other"})
	equal(t, "another account's listing", len(must(stranger.ListNodeBalancers(ctx, nil))), 0)
	refused(t, stranger.DeleteNodeBalancer(ctx, nb.ID), 404, "")
	must(stranger.CreateNodeBalancer(ctx, options))
	equal(t, "same identity", must(stranger.GetAccount(ctx)).EUUID == must(f.api.GetAccount(ctx)).EUUID, false)

	reader := as(linode.Access{Scopes: "nodebalancers:read_only"})
	must(reader.GetNodeBalancer(ctx, nb.ID))
	refused(t, reader.DeleteNodeBalancer(ctx, nb.ID), 401, "not authorized")
	refused(t, errOf(reader.ListFirewalls(ctx, nil)), 401, "not authorized")

	limited := as(linode.Access{Restricted: true, MayCreate: true})
	refused(t, errOf(limited.GetNodeBalancer(ctx, nb.ID)), 403, "")
	own := must(limited.CreateNodeBalancer(ctx, createOptions{Region: region}))
	equal(t, "restricted listing", must(limited.ListNodeBalancers(ctx, nil)), []linodego.NodeBalancer{*own})
	equal(t, "grant", must(limited.GrantsList(ctx)).NodeBalancer[0].ID, own.ID)

	f.cloud.RevokeToken("second")
	refused(t, errOf(limited.GetProfile(ctx)), 401, "Invalid Token")
}

func TestRateLimitsAndQuota(t *testing.T) {
	limits := linode.Limits{Listings: 1, Window: 100 * time.Hour, NodeBalancers: 1}
	f, ctx := start(t, linode.Options{Limits: limits}), t.Context()
	must(f.api.ListNodeBalancers(ctx, nil))
	refused(t, errOf(f.api.ListFirewalls(ctx, nil)), 429, "Too many requests")
	addr := f.cloud.ReserveIP(region).String()
	for range 10 {
		must(f.api.GetReservedIPAddress(ctx, addr))
	}
	refused(t, errOf(f.api.GetReservedIPAddress(ctx, addr)), 429, "")
	f.create(web())
	refused(t, errOf(f.api.CreateNodeBalancer(ctx, web())), 400, "Account Limit")

	f.cloud.SetLimits(linode.Limits{Listings: 1, Window: time.Second})
	f.cloud.AddToken("second", linode.Access{})
	for range 3 {
		simtest.Eventually(t, func() error { return errOf(f.client("second", "v4").ListNodeBalancers(ctx, nil)) })
	}
}

func TestFaultsThatRefuse(t *testing.T) {
	f := start(t, linode.Options{})
	for status, fault := range map[int]sim.Fault{
		400: {Kind: sim.QuotaFull},
		401: {Kind: sim.RevokedToken, Credential: linode.Token},
		403: {Kind: sim.LostScope},
		429: {Kind: sim.Throttle, Delay: 7 * time.Second},
		500: {Kind: sim.ServerError, Operation: "CreateNodeBalancer"},
		502: {Kind: sim.ServerError, Status: 502},
		503: {Kind: sim.DeadRegion, Region: region},
	} {
		lift := f.Inject(fault)
		err := errOf(f.api.CreateNodeBalancer(t.Context(), web()))
		refused(t, err, status, "")
		if apiErr, ok := errors.AsType[*linodego.Error](err); ok && status == 429 {
			equal(t, "Retry-After", apiErr.Response.Header.Get("Retry-After"), "7")
		}
		lift()
	}
	f.Inject(sim.Fault{Kind: sim.Hang})
	ctx, cancel := context.WithTimeout(t.Context(), 50*time.Millisecond)
	defer cancel()
	equal(t, "answered while hanging", errOf(f.api.CreateNodeBalancer(ctx, web())) == nil, false)
	equal(t, "balancers", len(f.cloud.Balancers()), 0)
}

func TestFaultsThatCommit(t *testing.T) {
	f, ctx := start(t, linode.Options{}), t.Context()
	f.Inject(sim.Fault{Kind: sim.LostReply, Count: 1})
	equal(t, "answered", errOf(f.api.CreateNodeBalancer(ctx, web())) == nil, false)
	lift := f.Inject(sim.Fault{Kind: sim.LateCommit, Status: 504})
	refused(t, errOf(f.api.CreateNodeBalancer(ctx, web())), 504, "")
	equal(t, "balancers before the late one", len(f.cloud.Balancers()), 1)
	lift()
	simtest.Becomes(t, func() int { return len(f.cloud.Balancers()) }, 2)

	f.Backend(f.a, nodePort)
	lift = f.Inject(sim.Fault{Kind: sim.ActionHangs})
	nb := f.create(web(f.a))
	equal(t, "serves while its work hangs", errOf(f.Get(front(nb))) == nil, false)
	lift()
	f.WaitReply(front(nb), "node-a")
}

func TestFaultsThatHide(t *testing.T) {
	f, ctx := start(t, linode.Options{}), t.Context()
	lift := f.Inject(sim.Fault{Kind: sim.StaleListing})
	nb := f.create(web())
	equal(t, "stale listing", len(must(f.api.ListNodeBalancers(ctx, nil))), 0)
	must(f.api.GetNodeBalancer(ctx, nb.ID))
	lift()

	lift = f.Inject(sim.Fault{Kind: sim.LostScope})
	equal(t, "listing without scope", len(must(f.api.ListNodeBalancers(ctx, nil))), 0)
	refused(t, errOf(f.api.GetNodeBalancer(ctx, nb.ID)), 403, "")
	equal(t, "restricted", must(f.api.GetProfile(ctx)).Restricted, true)
	lift()

	f.Inject(sim.Fault{Kind: sim.DeadRegion, Region: region})
	refused(t, errOf(f.api.ListNodeBalancerConfigs(ctx, nb.ID, nil)), 503, "")
	equal(t, "listing", len(must(f.api.ListNodeBalancers(ctx, nil))), 1)
}
