package azure_test

import (
	"testing"
	"time"

	"github.com/spanlb/spanlb/e2e/internal/sim"
	"github.com/spanlb/spanlb/e2e/internal/sim/azure"
	"github.com/spanlb/spanlb/e2e/internal/sim/simtest"
)

func TestRefusingFaults(t *testing.T) {
	a := start(t, azure.Options{})
	a.Inject(sim.Fault{Kind: sim.Throttle, Count: 1, Delay: 7 * time.Second, Operation: "NetworkSecurityGroups_Get"})
	equal(t, a.get(group).refused(429, "SubscriptionRequestsThrottled").header.Get("Retry-After"), "7")
	a.Inject(sim.Fault{Kind: sim.ServerError, Count: 1})
	a.get(group).refused(500, "InternalServerError")

	lift := a.Inject(sim.Fault{Kind: sim.RevokedToken, Credential: azure.ClientID})
	a.get(group).refused(401, "InvalidAuthenticationToken")
	a.login().want(401).has("error", "invalid_client")
	lift()

	a.put(webIP, standardIP)
	lift = a.Inject(sim.Fault{Kind: sim.QuotaFull})
	a.do("PUT", web, balancer()).refused(400, "LoadBalancerCountLimitReached")
	lift()

	a.Inject(sim.Fault{Kind: sim.DeadRegion, Region: region})
	a.do("PUT", web, balancer()).want(503)
	a.get(group + "/securityRules").want(503)
	a.get(azure.DefaultSecurityGroup("eastus")).want(200)
}

func TestWritesWhoseReplyIsLost(t *testing.T) {
	a := start(t, azure.Options{})
	a.Inject(sim.Fault{Kind: sim.LostReply, Count: 1, Status: 502})
	a.do("PUT", webIP, standardIP).want(502)
	simtest.Becomes(t, func() string { return a.get(webIP).field("properties.provisioningState") }, "Succeeded")

	commit := a.Inject(sim.Fault{Kind: sim.LateCommit, Count: 1, Status: 504})
	a.do("PUT", web, balancer()).want(504)
	a.get(web).want(404)
	commit()
	simtest.Becomes(t, func() int { return a.get(web).status }, 200)
}

func TestFailedOperationsDoNotReachTraffic(t *testing.T) {
	a := start(t, azure.Options{})
	node, _ := a.node("one")
	address, rule := a.build(balancer(), node.PrivateIPv4), group+"/securityRules/web"
	a.waitHealthy("one")
	failing := func(method, id, body string) {
		a.Inject(sim.Fault{Kind: sim.ActionFails, Count: 1})
		a.wait(a.do(method, id, body), "Failed").has("error.code", "InternalServerError")
		a.get(id).has("properties.provisioningState", "Failed")
	}
	failing("PUT", rule, securityRule())
	a.reaches(address, dropped)
	a.put(rule, securityRule()).has("properties.provisioningState", "Succeeded")

	failing("PUT", web, balancer(publicFrontend, privateFrontend))
	a.do("DELETE", webIP, "").refused(400, "PublicIPAddressCannotBeDeleted")
	failing("DELETE", web, "")
	a.reaches(address, map[string]int{"one": 4})

	failing("PUT", webIP, standardIP)
	a.do("PUT", web, balancer()).refused(400, "ReferencedResourceNotProvisioned")
}

func TestFaultsThatHideResources(t *testing.T) {
	a := start(t, azure.Options{})
	lift := a.Inject(sim.Fault{Kind: sim.StaleListing})
	a.put(webIP, standardIP)
	a.get(id("publicIPAddresses")).has("value", "[]")
	lift()

	lift = a.Inject(sim.Fault{Kind: sim.LostScope})
	a.get(id("publicIPAddresses")).has("value", "[]")
	a.get(webIP).refused(404, "ResourceNotFound")
	a.do("DELETE", webIP, "").want(204)
	a.do("PUT", webIP, standardIP).refused(403, "AuthorizationFailed")
	lift()
	a.get(id("publicIPAddresses")).has("value.0.properties.provisioningState", "Succeeded")
}

func TestHealthComesLaterAndIsNoWrite(t *testing.T) {
	a := start(t, azure.Options{HealthDelay: 1000 * time.Hour})
	a.build(balancer())
	a.Inject(sim.Fault{Kind: sim.ServerError, WritesOnly: true})
	asked := a.do("POST", web+"/loadBalancingRules/http/health", "").want(202)
	a.get(asked.header.Get("Location")).want(202)
	a.wait(asked, "InProgress")
	a.do("POST", web+"/loadBalancingRules/none/health", "").refused(404, "NotFound")
}
