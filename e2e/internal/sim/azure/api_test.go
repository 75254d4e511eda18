package azure_test

import (
	"fmt"
	"net/netip"
	"strings"
	"testing"
	"time"

	"github.com/spanlb/spanlb/e2e/internal/sim"
	"github.com/spanlb/spanlb/e2e/internal/sim/azure"
	"github.com/spanlb/spanlb/e2e/internal/sim/simtest"
)

func TestLogin(t *testing.T) {
	a := start(t, azure.Options{ClientAssertion: "federated"})
	const kind = "urn:ietf:params:oauth:client-assertion-type:jwt-bearer"
	a.login("client_secret", "wrong").want(401).has("error", "invalid_client", "error_codes.0", "7000215")
	a.login("client_id", "stranger").want(400).has("error", "unauthorized_client")
	a.login("scope", "https://vault.azure.net/.default").want(400).has("error", "invalid_scope")
	a.login("client_secret", "", "client_assertion", "federated").want(401)
	a.login("client_secret", "", "client_assertion_type", kind, "client_assertion", "wrong").want(401)

	a.get(group).want(200)
	a.cloud.ExpireTokens()
	a.get(group).refused(401, "ExpiredAuthenticationToken")
	a.token = "made-up"
	a.get(group).refused(401, "InvalidAuthenticationToken")
	a.token = a.login("client_secret", "", "client_assertion_type", kind, "client_assertion", "federated").
		has("expires_in", "3600").field("access_token")
	a.get(group).want(200)
}

func TestTokensExpire(t *testing.T) {
	a := start(t, azure.Options{TokenLifetime: time.Millisecond})
	simtest.Becomes(t, func() string { return a.get(group).field("error.code") }, "ExpiredAuthenticationToken")
}

func TestRoles(t *testing.T) {
	a := start(t, azure.Options{})
	a.put(webIP, standardIP)
	client := azure.Client{ID: "limited", Secret: azure.ClientSecret, Actions: []string{"Microsoft.Network/*/read"}}
	a.cloud.AddClient(client)
	a.token = a.login("client_id", "limited").field("access_token")
	a.get(group + "/securityRules").want(200)
	a.do("PUT", web, balancer()).refused(403, "AuthorizationFailed")
	client.Actions = append(client.Actions, "Microsoft.Network/loadBalancers/write")
	a.cloud.AddClient(client)
	a.do("PUT", web, balancer()).refused(403, "LinkedAuthorizationFailed")
	client.Actions = append(client.Actions, "Microsoft.Network/publicIPAddresses/join/action")
	a.cloud.AddClient(client)
	a.put(web, balancer())

	a.get(edited(web, azure.Subscription, "other")).refused(404, "SubscriptionNotFound")
	a.cloud.AddClient(azure.Client{ID: "limited", Subscription: "other"})
	a.get(web).refused(403, "AuthorizationFailed")
	a.get("/subscriptions/other/providers/Microsoft.Network/loadBalancers").has("value", "[]")
}

func TestPaths(t *testing.T) {
	a := start(t, azure.Options{})
	a.get(strings.ToUpper(group)).has("id", group, "properties.defaultSecurityRules.#", "6",
		"properties.subnets.0.id", azure.DefaultSubnet(region))
	a.get(group+"?x=1").refused(400, "MissingApiVersionParameter")
	a.get(group+"?api-version=latest").refused(400, "InvalidApiVersionParameter")
	a.get(web).refused(404, "ResourceNotFound")
	a.get(group+"/securityRules/none").refused(404, "NotFound")
	a.do("DELETE", web, "").want(204)
	a.do("DELETE", group+"/securityRules/none", "").want(204)

	elsewhere := azure.ID("Second", "publicIPAddresses", "web")
	a.do("PUT", elsewhere, standardIP).refused(404, "ResourceGroupNotFound")
	a.cloud.AddResourceGroup("Second")
	a.put(edited(elsewhere, "Second", "second"), standardIP).has("id", elsewhere)
	a.get(id("publicIPAddresses")).has("value", "[]")
	a.get(subscription+"/providers/Microsoft.Network/publicIPAddresses").has("value.0.id", elsewhere)
}

func TestPaging(t *testing.T) {
	a := start(t, azure.Options{PageSize: 2})
	for _, name := range []string{"a", "b", "c"} {
		a.cloud.ReservePublicIP(region, name)
	}
	first := a.get(id("publicIPAddresses")).has("value.#", "2")
	a.delete(id("publicIPAddresses", "a"))
	a.get(first.field("nextLink")).has("value.#", "1", "value.0.name", "c", "nextLink", "")
}

func TestOperationsAndETags(t *testing.T) {
	a := start(t, azure.Options{})
	release := a.hang()
	created := a.do("PUT", webIP, standardIP, "If-None-Match", "*").want(201).
		has("properties.provisioningState", "Updating", "properties.ipAddress", "")
	a.wait(created, "InProgress")
	a.do("PUT", web, balancer()).refused(429, "RetryableError").
		has("error.details.0.code", "ReferencedResourceNotProvisioned")
	release()
	a.wait(created, "Succeeded")
	done := a.get(webIP).has("properties.provisioningState", "Succeeded")
	address := netip.MustParseAddr(done.field("properties.ipAddress")).String()
	equal(t, done.header.Get("ETag"), done.field("etag"))

	a.do("PUT", webIP, standardIP, "If-None-Match", "*").refused(412, "PreconditionFailed")
	a.do("PUT", webIP, standardIP, "If-Match", created.field("etag")).refused(412, "PreconditionFailed")
	a.do("PUT", webIP, standardIP, "If-Match", done.field("etag")).want(200).
		has("properties.provisioningState", "Succeeded", "properties.ipAddress", address)
	a.do("DELETE", webIP, "", "If-Match", done.field("etag")).refused(412, "PreconditionFailed")
	a.do("PATCH", webIP, `{"tags":{"a":"1"}}`).want(200)
	a.do("PATCH", webIP, `{"tags":{"b":"2"}}`).has("tags", `{"b":"2"}`, "properties.ipAddress", address)

	release = a.hang()
	result := a.do("DELETE", webIP, "").want(202).header.Get("Location")
	a.get(result).want(202)
	a.get(webIP).has("properties.provisioningState", "Deleting")
	release()
	simtest.Becomes(t, func() int { return a.get(result).status }, 204)
	a.get(webIP).want(404)
}

func TestOverlappingWrites(t *testing.T) {
	statuses := map[azure.Busy]int{azure.BusyRetryable: 429, azure.BusyConflict: 409, azure.BusySupersede: 201}
	for busy, status := range statuses {
		t.Run(fmt.Sprint(status), func(t *testing.T) {
			a := start(t, azure.Options{Busy: busy})
			a.hang()
			first := a.do("PUT", group+"/securityRules/a", securityRule()).want(201)
			second := a.do("PUT", group+"/securityRules/b", securityRule("500", "501")).want(status)
			if busy == azure.BusySupersede {
				a.wait(second, "Succeeded")
				a.wait(first, "Canceled").has("error.details.0.code", "CanceledAndSupersededDueToAnotherOperation")
			}
		})
	}
}

func TestWholeGroupPutLosesRulesUnlessItIsConditional(t *testing.T) {
	a := start(t, azure.Options{})
	read := a.get(group)
	a.cloud.AddSecurityRule(group, "theirs", azure.SecurityRuleProperties{})
	a.do("PUT", group, read.body, "If-Match", read.field("etag")).refused(412, "PreconditionFailed")
	a.put(group+"/securityRules/ours", securityRule())
	a.get(group+"/securityRules").has("value.#", "2")
	a.put(group, read.body).has("properties.securityRules", "[]")
}

func TestOnlyAPoolsOwnPutWritesMembers(t *testing.T) {
	const count = "properties.backendAddressPools.0.properties.loadBalancerBackendAddresses.#"
	for drop, left := range map[bool]string{false: "1", true: "0"} {
		t.Run(fmt.Sprint(drop), func(t *testing.T) {
			a := start(t, azure.Options{DropOmittedMembers: drop})
			addr := netip.MustParseAddr("10.0.3.3")
			a.put(webIP, standardIP)
			a.put(web, balancer(`{"name":"nodes"}`, `{"name":"nodes",`+members(addr)[1:])).has(count, "0")
			a.put(pool, members(addr))
			a.put(web, a.get(web).body).has(count, "1")
			a.put(web, balancer()).has(count, left)
		})
	}
}

func TestPrivateAddresses(t *testing.T) {
	a := start(t, azure.Options{})
	node := a.AddServer(a.cloud, "one", region)
	const field = "properties.frontendIPConfigurations.0.properties.privateIPAddress"
	address := a.put(web, balancer(publicFrontend, privateFrontend)).field(field)
	a.cloud.Edit(func(s *azure.State) { s.LoadBalancers[0].Rules[0].FrontendPort++ })
	a.put(web, balancer(publicFrontend, privateFrontend)).has(field, address)

	static := func(addr string) string {
		return balancer(publicFrontend,
			privateFrontend+`,"privateIPAllocationMethod":"Static","privateIPAddress":"`+addr+`"`)
	}
	a.do("PUT", web, static(node.PrivateIPv4.String())).refused(400, "PrivateIPAddressIsAllocated")
	a.do("PUT", web, static("10.0.0.3")).refused(400, "PrivateIPAddressInReservedRange")
	a.do("PUT", web, static("10.1.0.9")).refused(400, "PrivateIPAddressNotInSubnet")
	a.put(web, static("10.0.0.4")).has(field, "10.0.0.4")
}

func TestInterfaces(t *testing.T) {
	a := start(t, azure.Options{})
	vm := a.AddServer(a.cloud, "vm", region)
	subnet := a.cloud.AddSubnet(region, "second", "pool", "10.9.0.0/24")
	set := subscription + "/resourceGroups/nodes/providers/Microsoft.Compute/virtualMachineScaleSets/pool"
	server := sim.Server{Name: "uniform", Region: region, ProviderID: "azure://" + set + "/virtualMachines/3"}
	if a.cloud.AddServer(server) == nil {
		t.Error("a server with no private address was accepted")
	}
	server.PrivateIPv4 = netip.MustParseAddr("10.9.0.7")
	if err := a.cloud.AddServer(server); err != nil {
		t.Fatal(err)
	}

	const configs, version = "value.0.properties.ipConfigurations.", "?api-version=2018-10-01"
	all := a.get(subscription+"/providers/Microsoft.Network/networkInterfaces").has("value.#", "1",
		configs+"0.properties.privateIPAddress", vm.PrivateIPv4.String(),
		configs+"1.properties.privateIPAddress", vm.PublicIPv6.String(),
		configs+"1.properties.subnet.id", azure.DefaultSubnet(region))
	machine := all.field("value.0.properties.virtualMachine.id")
	equal(t, strings.ToLower("azure://"+machine), strings.ToLower(vm.ProviderID))
	a.get(set+"/networkInterfaces"+version).has(configs+"#", "1", configs+"0.properties.subnet.id", subnet)
	a.get(subnet).has("properties.ipConfigurations.0.id",
		set+"/virtualMachines/3/networkInterfaces/pool-nic/ipConfigurations/ipconfig1")
	a.get(set+"/virtualMachines/3/networkInterfaces"+version).has("value.#", "1")
	a.get(set + "/virtualMachines/4/networkInterfaces" + version).want(404)
	a.get(set+"/networkInterfaces").refused(400, "InvalidApiVersionParameter")
}

func TestQuotas(t *testing.T) {
	limits := azure.Limits{LoadBalancers: 1, PublicIPs: 1, SecurityRules: 1, RulesPerInterface: 1}
	a := start(t, azure.Options{Limits: limits})
	a.build(balancer(), netip.MustParseAddr("10.0.3.3"))
	a.put(group+"/securityRules/a", securityRule())
	a.do("PUT", webIP+"2", standardIP).refused(400, "PublicIPCountLimitReached")
	a.put(webIP+"2", edited(standardIP, region, "East US")).has("location", "eastus")
	a.do("PUT", web+"2", `{"location":"westeurope"}`).refused(400, "LoadBalancerCountLimitReached")
	a.do("PUT", group+"/securityRules/b", securityRule("500", "501")).refused(400, "SecurityRuleCountLimitReached")
	a.do("PUT", web, withRule(edited(balancingRule("b", 81), "30080", "30081"))).
		refused(400, "LoadBalancingRulesPerNicLimitReached")
	a.get(subscription+"/providers/Microsoft.Network/locations/westeurope/usages").
		has("value.2.name.value", "PublicIPAddresses", "value.2.currentValue", "1", "value.2.limit", "1")
}

func TestRateLimits(t *testing.T) {
	// The world is so slow that no token comes back.
	a := startScaled(t, 100, azure.Options{Limits: azure.Limits{Reads: 2, NetworkWrites: 1}})
	equal(t, a.get(group).want(200).header.Get("x-ms-ratelimit-remaining-subscription-reads"), "1")
	a.get(group).want(200)
	equal(t, a.get(group).refused(429, "SubscriptionRequestsThrottled").header.Get("Retry-After"), "500")
	a.do("PATCH", group, `{}`).want(200)
	a.do("PATCH", group, `{}`).refused(429, "TooManyRequests")
	a.cloud.SetLimits(azure.NoRateLimits())
	a.get(group).want(200)
}
