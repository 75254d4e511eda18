package gcp_test

import (
	"encoding/json"
	"fmt"
	"net/url"
	"strings"
	"testing"

	"github.com/spanlb/spanlb/e2e/internal/sim/gcp"
)

func TestRefusedInserts(t *testing.T) {
	f := start(t, instant)
	f.balancer()
	f.cloud.AddSubnet(gcp.Subnet{Region: "us-central1", Name: "v4", Network: "second", Range: "10.9.0.0/24"})
	f.create("global/healthChecks/web", checkFields)
	f.create("regions/us-east1/addresses/far", "")
	f.create(address+"-standard", `"networkTier":"STANDARD"`)
	f.create(service+"-in", `"loadBalancingScheme":"INTERNAL","network":"global/networks/default"`)
	const (
		inside  = `"loadBalancingScheme":"INTERNAL","backendService":"` + service + `-in",`
		private = `"addressType":"INTERNAL","subnetwork":"` + subnet + `",`
		tcp     = `"allowed":[{"IPProtocol":"tcp"}],`
	)
	before := f.cloud.Leftovers()
	for _, c := range []struct{ like, fields, reason, mentions string }{
		{address, `"colour":"x"`, "parseError", "colour"},
		{address, `"description":7`, "parseError", "description"},
		{address, `"description":"` + strings.Repeat("x", 2049) + `"`, "invalid", "2048"},
		{address + "_", ``, "invalid", "regex"},
		{address, `"addressType":"PUBLIC"`, "invalid", "addressType"},
		{address, `"address":"192.0.2.1"`, "invalid", "not allocated"},
		{address, `"addressType":"INTERNAL"`, "invalid", "subnetwork"},
		{address, private + `"address":"10.0.1.11"`, "invalid", "10.0.1.11"},
		{address, private + `"ipVersion":"IPV6"`, "invalid", "access type"},
		{address, `"ipVersion":"IPV6","subnetwork":"` + subnet + `"`, "invalid", "ipv6EndpointType"},
		{address, `"ipVersion":"IPV6","subnetwork":"` + subnet + `","networkTier":"STANDARD"`, "invalid", "PREMIUM"},
		{"regions/mars1/addresses/a", ``, "invalid", "Unknown region"},
		{clients, ``, "invalid", "Exactly one"},
		{clients, tcp + `"priority":65536`, "invalid", "priority"},
		{clients, tcp + `"sourceRanges":["10.0.0.0/33"]`, "invalid", "CIDR"},
		{clients, tcp + `"sourceRanges":["::/0"],"destinationRanges":["10.0.0.1"]`, "invalid", "mixed"},
		{clients, tcp + `"network":"global/networks/none"`, "notFound", "none"},
		{clients, `"allowed":[{"IPProtocol":"all","ports":["80"]}]`, "invalid", "ports"},
		{check, `"type":"HTTP","tcpHealthCheck":{}`, "invalid", "type"},
		{check, `"type":"TCP","tcpHealthCheck":{},"checkIntervalSec":3`, "invalid", "timeoutSec"},
		{group, `"network":"global/networks/default","subnetwork":"` + subnet + `"`, "invalid", "GCE_VM_IP"},
		{"zones/us-east1-b/networkEndpointGroups/g", groupFields, "invalid", "same region"},
		{service, `"protocol":"HTTP"`, "invalid", "protocol"},
		{service, `"backends":[{"group":"` + gcp.Link(group) + `"}]`, "invalid", "health check"},
		{service, `"healthChecks":["global/healthChecks/web"]`, "invalid", "regional"},
		{service, `"healthChecks":["` + check + `"],"backends":[{"group":"` + group + `"}]`, "invalid", "qualified"},
		{rule, toService + `"ipAddress":"web","ports":["81"]`, "parseError", "ipAddress"},
		{rule, toService + `"ports":["1","2","3","4","5","6"]`, "invalid", "At most 5"},
		{rule, toService + `"ports":["0"]`, "invalid", "65535"},
		{rule, toService + `"ports":["81"],"allPorts":true`, "invalid", "Exactly one"},
		{rule, toService + `"IPProtocol":"L3_DEFAULT","ports":["81"]`, "invalid", "allPorts"},
		{rule, toService + `"IPProtocol":"UDP","ports":["81"]`, "invalid", "must match"},
		{rule, toService + `"IPAddress":"web","portRange":"70-90"`, "invalid", "conflict"},
		{rule, toService + `"IPAddress":"web-standard","ports":["81"]`, "invalid", "tier"},
		{rule, toService + `"IPAddress":"regions/us-east1/addresses/far","ports":["81"]`, "invalid", "same region"},
		{rule, toService + `"IPAddress":"none","ports":["81"]`, "notFound", "none"},
		{rule, `"backendService":"` + service + `-in","ports":["81"]`, "invalid", "same scheme"},
		{rule, inside + `"subnetwork":"` + subnet + `","portRange":"81-82"`, "invalid", "portRange"},
		{rule, inside + `"subnetwork":"` + region + `/subnetworks/v4","ports":["81"]`, "invalid", "one network"},
	} {
		collection, body := insertion(c.like+"-new", c.fields)
		r := f.send("POST", collection, body)
		if !strings.HasSuffix(r.outcome(), c.reason) || !strings.Contains(r.raw, c.mentions) {
			t.Errorf("%s %s: got %s, want %s about %q", collection, body, r.raw, c.reason, c.mentions)
		}
	}
	equal(t, f.cloud.Leftovers(), before)

	f.expect("400 invalid", "POST", group+"/attachNetworkEndpoints", firstVM)
	f.expect("404 notFound", "POST", group+"/attachNetworkEndpoints", `{"networkEndpoints":[{"instance":"a"}]}`)
	f.do("POST", group+"/detachNetworkEndpoints", firstVM)
	f.expect("400 invalid", "POST", group+"/detachNetworkEndpoints", bothVMs)
	equal(t, f.cloud.Balancers()[0].Targets, []string{"b"})
	f.expect("404 notFound", "GET", "global/targetPools", "")
}

func TestInternalRulesShareOnlyASharedAddress(t *testing.T) {
	f := start(t, instant)
	f.backends(`"loadBalancingScheme":"INTERNAL"`)
	const inside = `"subnetwork":"` + subnet + `",`
	for name, outcome := range map[string]string{"GCE_ENDPOINT": "400 invalid", "SHARED_LOADBALANCER_VIP": "200"} {
		suffix := strings.ToLower(name[:3])
		f.create(address+suffix, inside+`"addressType":"INTERNAL","purpose":"`+name+`"`)
		fields := toService + inside + `"loadBalancingScheme":"INTERNAL","IPAddress":"web` + suffix + `",`
		f.create(rule+suffix, fields+`"ports":["80"]`)
		f.tryCreate(outcome, rule+suffix+"2", fields+`"ports":["81"]`)
	}
	f.patch("200", rule+"gce", `"allowGlobalAccess":true`)
	equal(t, f.get(region+"/forwardingRules?filter=allowGlobalAccess%3Dtrue").names(), "webgce")
}

func TestFilters(t *testing.T) {
	f := start(t, instant)
	f.create(address+"-b", `"networkTier":"STANDARD"`)
	f.create(address+"-a", `"description":"{\"owner\":\"c1 (eu)\"}"`)
	f.create(region+"/addresses/db", "")
	for filter, want := range map[string]string{
		``:                                      "db web-a web-b",
		`name eq web`:                           "",
		`name ne web.*`:                         "db",
		`name eq (db|web-a)`:                    "db web-a",
		`(name eq (db|web-.)) (name ne "db")`:   "web-a web-b",
		`description eq '.*"owner":"c1 \(eu.*'`: "web-a",
		`description eq .*c1 .*`:                "web-a",
		`name = web-a`:                          "web-a",
		`name="web-."`:                          "",
		`name != db AND networkTier=PREMIUM`:    "web-a",
		`labels.env:*`:                          "",
		`description:*`:                         "web-a",
		`(name = db) OR (name = web-b) AND (networkTier = STANDARD)`: "web-b",
	} {
		if got := f.get(region + "/addresses?filter=" + url.QueryEscape(filter)).names(); got != want {
			t.Errorf("%s: got %q, want %q", filter, got, want)
		}
	}
	for _, filter := range []string{
		`name`, `name =`, `name eq [`, `(name = a`, `name = "a`, `name = a)`, `colour = red`, `name = a OR`,
		`(name eq a) (name = b)`, `(name eq a) OR (name eq b)`,
	} {
		f.expect("400 invalid", "GET", region+"/addresses?filter="+url.QueryEscape(filter), "")
	}
}

func TestPagesAndAggregatedLists(t *testing.T) {
	f := start(t, instant)
	for _, path := range []string{address + "3", address + "1", address + "2", "regions/us-east1/addresses/web4"} {
		f.create(path, "")
	}
	first := f.get(region + "/addresses?maxResults=2")
	equal(t, first.names(), "web1 web2")
	f.do("DELETE", address+"1", "")
	last := f.get(region + "/addresses?maxResults=2&pageToken=" + first.NextPageToken)
	equal(t, last.names()+last.NextPageToken, "web3")
	f.expect("400 invalid", "GET", region+"/addresses?maxResults=501", "")
	f.expect("400 invalid", "GET", region+"/addresses?pageToken=abcd", "")

	f.cloud.SetLimits(gcp.Limits{PageSize: 2})
	var scopes map[string]struct {
		Addresses []struct{ Name string }
		Warning   struct{ Code string }
	}
	first = f.get("aggregated/addresses")
	equal(t, json.Unmarshal(first.Items, &scopes), nil)
	equal(t, fmt.Sprint(len(scopes), scopes[region], scopes["regions/us-east1"]),
		"44 {[{web2} {web3}] {}} {[] {NO_RESULTS_ON_PAGE}}")
	last = f.get("aggregated/addresses?fields=items/*/addresses(name,status)&pageToken=" + first.NextPageToken)
	equal(t, strings.Contains(last.raw, `"regions/us-east1":{"addresses":[{"name":"web4","status":"RESERVED"}]}`), true)
	equal(t, f.get(region+"/addresses?maxResults=1&fields=items/name").raw, `{"items":[{"name":"web2"}]}`+"\n")
	f.expect("400 invalid", "GET", region+"/addresses?fields=items(name", "")
}

func TestQuotas(t *testing.T) {
	options := instant
	options.Limits.Quotas = map[string]int{"FIREWALLS": 2, "STATIC_ADDRESSES": 1, "IN_USE_ADDRESSES": 1}
	f := start(t, options)
	f.balancer()
	f.tryCreate("200 QUOTA_EXCEEDED", clients+"2", `"allowed":[{"IPProtocol":"tcp"}]`)
	f.tryCreate("200 QUOTA_EXCEEDED", address+"2", "")
	f.tryCreate("200 QUOTA_EXCEEDED", rule+"2", toService+`"ports":["81"]`)
	equal(t, f.cloud.Leftovers(), nil)
	f.create(rule+"2", toService+`"IPAddress":"web","ports":["81"]`)
	f.create("regions/us-east1/addresses/web", "")

	used := map[string]float64{}
	for _, q := range append(f.get("").Quotas, f.get(region).Quotas...) {
		if q.Usage > 0 {
			used[q.Metric] = q.Usage
		}
	}
	equal(t, used, map[string]float64{
		"NETWORKS": 1, "SUBNETWORKS": 43, "FIREWALLS": 2, "HEALTH_CHECKS": 1, "INSTANCES": 2, "STATIC_ADDRESSES": 1,
		"IN_USE_ADDRESSES": 1, "NETWORK_ENDPOINT_GROUPS": 1, "EXTERNAL_NETWORK_LB_FORWARDING_RULES": 2,
		"REGIONAL_EXTERNAL_NETWORK_LB_BACKEND_SERVICES": 1,
	})
	f.cloud.SetLimits(gcp.Limits{Quotas: map[string]int{"STATIC_ADDRESSES": -1}})
	f.create(address+"2", "")
}
