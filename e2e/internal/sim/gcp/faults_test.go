package gcp_test

import (
	"strings"
	"testing"

	"github.com/spanlb/spanlb/e2e/internal/sim"
	"github.com/spanlb/spanlb/e2e/internal/sim/simtest"
)

func TestFaultsOnAnInsert(t *testing.T) {
	for _, c := range []struct {
		fault   sim.Fault
		outcome string
		created bool
	}{
		{sim.Fault{Kind: sim.Throttle}, "403 rateLimitExceeded", false},
		{sim.Fault{Kind: sim.ServerError, Status: 503}, "503 backendError", false},
		{sim.Fault{Kind: sim.RevokedToken}, "401 authError", false},
		{sim.Fault{Kind: sim.LostScope}, "403 forbidden", false},
		{sim.Fault{Kind: sim.QuotaFull}, "403 quotaExceeded", false},
		{sim.Fault{Kind: sim.ActionFails}, "200 INTERNAL_ERROR", false},
		{sim.Fault{Kind: sim.LostReply}, "0", true},
		{sim.Fault{Kind: sim.LateCommit, Status: 502}, "502 backendError", true},
	} {
		t.Run(string(c.fault.Kind), func(t *testing.T) {
			f := start(t, instant)
			c.fault.Operation, c.fault.Region = "regionBackendServices.insert", "us-central1"
			lift := f.Inject(c.fault)
			f.tryCreate(c.outcome, service, "")
			lift()
			simtest.Becomes(t, func() bool { return len(f.cloud.Balancers()) == 1 }, c.created)
		})
	}
}

func TestAFailedOperationChangesNothing(t *testing.T) {
	f := start(t, instant)
	f.balancer()
	before := f.get(service).raw + f.get(rule).raw + f.get(group).raw
	f.Inject(sim.Fault{Kind: sim.ActionFails})
	f.patch("200 INTERNAL_ERROR", service, `"backends":[]`)
	f.expect("200 INTERNAL_ERROR", "DELETE", rule, "")
	f.expect("200 INTERNAL_ERROR", "POST", group+"/detachNetworkEndpoints", firstVM)
	equal(t, f.get(service).raw+f.get(rule).raw+f.get(group).raw, before)
}

func TestFaultsOnReads(t *testing.T) {
	f := start(t, instant)
	f.create(address, "")
	lift := f.Inject(sim.Fault{Kind: sim.StaleListing})
	f.create(address+"2", "")
	equal(t, f.get(region+"/addresses").names(), "web")
	f.get(address + "2")
	lift()

	lift = f.Inject(sim.Fault{Kind: sim.LostScope})
	equal(t, f.get(region+"/addresses").names(), "")
	f.expect("404 notFound", "GET", address, "")
	f.expect("404 notFound", "DELETE", address, "")
	lift()

	f.Inject(sim.Fault{Kind: sim.RevokedToken})
	_, err := f.config(f.cloud.Key(f.url)).TokenSource(t.Context()).Token()
	equal(t, err != nil && strings.Contains(err.Error(), "invalid_grant"), true)
}

func TestADeadRegion(t *testing.T) {
	f := start(t, instant)
	f.nodes(80)
	url := f.balancer()
	f.create("regions/us-east1/addresses/alive", "")
	lift := f.Inject(sim.Fault{Kind: sim.DeadRegion, Region: "us-central1"})
	for _, path := range []string{region, service, group, "aggregated/addresses"} {
		f.expect("503 backendError", "GET", path, "")
	}
	partial := f.get("aggregated/addresses?returnPartialSuccess=true")
	equal(t, partial.Unreachables, []string{region})
	equal(t, strings.Contains(partial.raw, "alive") && !strings.Contains(partial.raw, address), true)
	equal(t, f.Spread(url, 1), map[string]int{"": 1})
	lift()
	f.WaitReply(url, "")
}
