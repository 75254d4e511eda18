package gcp_test

import (
	"strings"
	"testing"

	"github.com/spanlb/spanlb/e2e/internal/sim"
	"github.com/spanlb/spanlb/e2e/internal/sim/gcp"
	"github.com/spanlb/spanlb/e2e/internal/sim/simtest"
)

func TestABalancerFromCreationToDeletion(t *testing.T) {
	f := start(t, gcp.Options{})
	f.nodes(80)
	url := f.balancer()
	simtest.Becomes(t, f.health, "HEALTHY HEALTHY")
	equal(t, f.Spread(url, 4), map[string]int{"a": 2, "b": 2})
	reserved := f.get(address)
	equal(t, reserved.Status, "IN_USE")
	equal(t, reserved.Users, []string{gcp.Link(rule)})
	equal(t, f.cloud.Balancers(), []sim.Balancer{{
		Provider: "gcp", Region: "us-central1", ID: "us-central1/web", Name: "web",
		Addresses: []string{reserved.Address}, Targets: []string{"a", "b"}, Healthy: []string{"a", "b"},
		Ports: []sim.Port{{Protocol: "tcp", Port: 80, TargetPort: 80}}, Tags: map[string]string{"spanlb-name": "web"},
	}})
	equal(t, f.cloud.Leftovers(), nil)
	for _, r := range f.Requests() {
		equal(t, r.Write, strings.Contains(r.Operation, "insert") || strings.Contains(r.Operation, "attach"))
	}

	for _, used := range []string{address, service, check, group} {
		f.expect("400 resourceInUseByAnotherResource", "DELETE", used, "")
	}
	f.do("DELETE", rule, "")
	equal(t, f.Spread(url, 1), map[string]int{"": 1})
	equal(t, f.get(address).Status, "RESERVED")
	rest := []string{address, clients, checkers, service, check, group}
	for i, path := range rest {
		equal(t, len(f.cloud.Leftovers()), len(rest)-i)
		f.do("DELETE", path, "")
		f.expect("404 notFound", "GET", path, "")
	}
	equal(t, f.cloud.Leftovers(), nil)
}

func TestABusyResourceIsNotReady(t *testing.T) {
	f := start(t, instant)
	f.backends("")
	f.create(check+"2", checkFields)
	lift := f.Inject(sim.Fault{Kind: sim.ActionHangs, Count: 2})
	op := f.send("POST", region+"/addresses", `{"name":"web"}`)
	patch := f.send("PATCH", service, `{"fingerprint":"`+f.get(service).Fingerprint+`","healthChecks":["`+check+`2"]}`)

	early := f.get(address)
	equal(t, early.Status+early.Address, "RESERVING")
	equal(t, f.send("GET", op.SelfLink, "").Status, "RUNNING")
	equal(t, f.get(region+"/operations?filter=status%3DRUNNING").names(), op.Name+" "+patch.Name)
	equal(t, f.cloud.Busy(), true)
	f.tryCreate("409 alreadyExists", address, "")
	f.expect("400 resourceNotReady", "DELETE", address, "")
	f.tryCreate("400 resourceNotReady", rule, toService+`"ports":["80"]`)
	// The old check is used until the patch is done, and the new one from its start.
	equal(t, f.cloud.State().BackendServices[0].HealthChecks, []string{gcp.Link(check)})
	f.expect("400 resourceInUseByAnotherResource", "DELETE", check+"2", "")

	lift()
	equal(t, f.await(op).outcome()+f.await(patch).outcome(), "200200")
	equal(t, f.cloud.Busy(), false)
	f.create(rule, toService+`"IPAddress":"web","ports":["80"]`)
	f.do("DELETE", check, "")
}

func TestUpdates(t *testing.T) {
	f := start(t, instant)
	f.balancer()
	old := f.get(service).Fingerprint
	f.patch("200", service, `"connectionDraining":{"drainingTimeoutSec":30},"description":null`)
	f.expect("412 conditionNotMet", "PATCH", service, `{"fingerprint":"`+old+`","timeoutSec":9}`)
	f.expect("412 conditionNotMet", "PATCH", service, `{"timeoutSec":9}`)
	f.patch("200", check, `"httpHealthCheck":{"port":31000}`)
	f.patch("200", checkers, `"sourceRanges":["10.0.0.0/8"]`)
	b := f.cloud.State().Balancer("us-central1/web")
	equal(t, []int{len(b.Service.Description), len(b.Groups), b.Service.ConnectionDraining.DrainingTimeoutSec},
		[]int{0, 1, 30})
	equal(t, *b.HealthCheck.HTTP, gcp.Probe{Port: 31000, RequestPath: "/healthz", ProxyHeader: "NONE"})
	equal(t, b.Firewalls[1].SourceRanges, []string{"10.0.0.0/8"})

	f.do("PUT", service, `{"name":"web","fingerprint":"`+b.Service.Fingerprint+`"}`)
	equal(t, len(f.cloud.State().BackendServices[0].Backends), 0)

	f.patch("400 invalid", service, `"protocol":"UDP"`)
	f.patch("400 invalid", service, `"name":"other"`)
	f.patch("400 invalid", clients, `"allowed":[],"denied":[{"IPProtocol":"all"}]`)
	f.patch("400 invalid", rule, `"ports":["81"]`)
	f.patch("400 invalid", rule, `"networkTier":"STANDARD"`) // not its address's
	f.patch("400 invalid", rule, `"allowGlobalAccess":true`)
	f.expect("412 conditionNotMet", "PATCH", rule, `{"fingerprint":"`+old+`"}`)
}

func TestLabels(t *testing.T) {
	f := start(t, instant)
	f.backends("")
	f.create(address, `"labels":{"early":"x"}`)
	f.create(rule, toService+`"ports":["80"]`)
	for _, path := range []string{address, rule} {
		before := f.get(path)
		equal(t, before.Labels, nil)
		labels := `{"labelFingerprint":"` + before.LabelFingerprint + `","labels":{"env":"prod"}}`
		f.expect("400 invalid", "POST", path+"/setLabels", strings.Replace(labels, "prod", "Prod", 1))
		f.do("POST", path+"/setLabels", labels)
		f.expect("412 conditionNotMet", "POST", path+"/setLabels", labels)
		equal(t, f.get(path).Labels, map[string]string{"env": "prod"})
	}
	equal(t, f.get(region+"/addresses?filter=labels.env%3Dprod").names(), "web")
}

func TestAnEphemeralAddressIsKeptByReservingIt(t *testing.T) {
	f := start(t, instant)
	f.backends("")
	f.create(rule, toService+`"portRange":"80"`)
	created := f.get(rule)
	equal(t, created.PortRange, "80-80")
	same := toService + `"IPAddress":"` + created.IPAddress + `","ports":["443"]`
	f.tryCreate("400 invalid", rule+"2", same)
	f.create(address, `"address":"`+created.IPAddress+`"`)
	f.do("DELETE", rule, "")
	f.create(rule, same)
	f.do("DELETE", rule, "")
	f.do("DELETE", address, "")
	f.tryCreate("400 invalid", rule, same)
}

func TestARepeatedRequestIDDoesNothing(t *testing.T) {
	f := start(t, instant)
	const path = region + "/addresses?requestId=6f1c0b0e-8d0a-4c57-9c35-0a54f1f3a001"
	first := f.do("POST", path, `{"name":"web"}`)
	f.do("DELETE", address, "")
	equal(t, f.do("POST", path, `{"name":"web"}`).Name, first.Name)
	f.expect("404 notFound", "GET", address, "")
	const zero = "00000000-0000-0000-0000-000000000000"
	f.expect("400 invalid", "POST", region+"/addresses?requestId="+zero, `{"name":"web"}`)
}

func TestSeedsAndEdits(t *testing.T) {
	f := start(t, instant)
	f.nodes(80, 443)
	url := f.balancer()
	id := f.cloud.AddForeignBalancer("us-central1", "gke", 443, "b")
	f.WaitReply("http://"+f.hostPort(region+"/forwardingRules/gke", 443), "b")
	equal(t, len(f.cloud.State().Balancer(id).Firewalls), 2)
	equal(t, f.cloud.ReserveAddress("us-east1", "mine").String(), f.get("regions/us-east1/addresses/mine").Address)

	f.cloud.State().EndpointGroups[0].Instances[0] = "only-in-the-copy"
	old := f.get(service).Fingerprint
	f.cloud.Edit(func(s *gcp.State) {
		b := s.Balancer("us-central1/web")
		b.Groups[0].Instances, b.Service.TimeoutSec = b.Groups[0].Instances[:1], 9
	})
	equal(t, f.Spread(url, 2), map[string]int{"a": 2})
	equal(t, f.get(service).Fingerprint == old, false)

	f.cloud.DeleteBalancer(id)
	equal(t, f.cloud.Leftovers(), nil)
	f.cloud.DeleteBalancer("us-central1/web")
	equal(t, len(f.cloud.Leftovers()), 5)
	equal(t, f.Spread(url, 1), map[string]int{"": 1})
}

func TestServers(t *testing.T) {
	f := start(t, instant)
	for path, s := range map[string]sim.Server{
		"zones/us-east1-b/instances/c":  {Name: "c", Region: "us-east1"},
		"zones/us-east1-b/instances/vm": {Name: "d", Region: "us-east1", ProviderID: "gce://sandbox//vm"},
		"zones/us-east1-a/instances/e":  {Name: "e", Region: "us-east1", Zone: "us-east1-a"},
		"zones/us-east1-d/instances/vm": {Name: "f", Region: "us-east1", ProviderID: "gce://sandbox/us-east1-d/vm"},
	} {
		equal(t, f.cloud.AddServer(s), nil)
		f.get(path)
	}
	for _, s := range []sim.Server{
		{Name: "g", Region: "mars1"},
		{Name: "g", Region: "us-east1", Zone: "us-west1-a"},
		{Name: "g", Region: "us-central1", ProviderID: f.a.ProviderID},
	} {
		if f.cloud.AddServer(s) == nil {
			t.Errorf("%+v was accepted", s)
		}
	}

	f.backends("")
	equal(t, f.cloud.AddServer(f.a), nil)
	equal(t, f.cloud.Balancers()[0].Targets, []string{"a", "b"})
	f.cloud.RemoveServer("b")
	equal(t, string(f.do("POST", group+"/listNetworkEndpoints", "").Items),
		`[{"networkEndpoint":{"instance":"vm-1001","ipAddress":"`+f.a.PrivateIPv4.String()+`"}}]`)
	f.cloud.AddSubnet(gcp.Subnet{Region: "us-central1", Name: "other", Network: "second", Range: "10.9.0.0/24"})
	f.cloud.MoveServer("a", "other")
	equal(t, f.cloud.Balancers()[0].Targets, nil)
	f.expect("400 invalid", "POST", group+"/attachNetworkEndpoints", firstVM)
	equal(t, f.get("global/networks").names(), "default second")
}
