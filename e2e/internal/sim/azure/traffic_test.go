package azure_test

import (
	"net"
	"net/netip"
	"testing"
	"time"

	"github.com/spanlb/spanlb/e2e/internal/sim"
	"github.com/spanlb/spanlb/e2e/internal/sim/azure"
	"github.com/spanlb/spanlb/e2e/internal/sim/simtest"
)

func (a *api) node(name string) (sim.Server, *simtest.Backend) {
	server := a.AddServer(a.cloud, name, region)
	return server, a.Backend(server, 30080)
}

func urlOf(address string) string { return "http://" + net.JoinHostPort(address, "8080") + "/" }

func (a *api) reaches(address string, want map[string]int) {
	a.t.Helper()
	equal(a.t, a.Spread(urlOf(address), 4), want)
}

var dropped = map[string]int{"": 4}

func TestLifeCycle(t *testing.T) {
	a := start(t, azure.Options{})
	one, _ := a.node("one")
	two, backend := a.node("two")
	address := a.build(balancer(), one.PrivateIPv4, two.PrivateIPv4)
	a.waitHealthy("one", "two")
	a.reaches(address, dropped)
	rule := group + "/securityRules/web"
	a.put(rule, securityRule())
	a.reaches(address, map[string]int{"one": 2, "two": 2})
	equal(t, a.cloud.Balancers(), []sim.Balancer{{
		Provider: "azure", Region: region, ID: web, Name: "web", Addresses: []string{address},
		Targets: []string{"one", "two"}, Healthy: []string{"one", "two"},
		Ports: []sim.Port{{Protocol: "tcp", Port: 8080, TargetPort: 30080}},
		Tags:  map[string]string{"spanlb-cluster": "c1"},
	}})

	a.cloud.SetSecurityGroup("two", a.cloud.AddSecurityGroup(region, "closed")) // it still passes probes
	a.reaches(address, map[string]int{"one": 2, "": 2})

	backend.SetStatus(204) // only 200 passes
	a.waitHealthy("one")
	a.reaches(address, map[string]int{"one": 4})
	a.health().has("up", "1", "down", "1", "loadBalancerBackendAddresses.1.state", "Down",
		"loadBalancerBackendAddresses.1.ipAddress", two.PrivateIPv4.String())
	a.cloud.RemoveServer("one")
	a.waitHealthy()

	equal(t, a.cloud.Leftovers(), nil)
	a.do("DELETE", webIP, "").refused(400, "PublicIPAddressCannotBeDeleted")
	a.delete(web)
	a.reaches(address, dropped)
	equal(t, a.cloud.Leftovers(), []string{webIP, rule})
	a.delete(webIP)
	a.delete(rule)
	equal(t, a.cloud.Leftovers(), nil)
}

func TestSecurityGroupsDecideWhoGetsIn(t *testing.T) {
	a := start(t, azure.Options{})
	node, _ := a.node("one")
	address, served := a.build(balancer(), node.PrivateIPv4), map[string]int{"one": 4}
	a.waitHealthy("one")
	rule, source := group+"/securityRules/web", `"sourceAddressPrefix":"Internet"`
	for _, c := range []struct {
		old, with string
		want      map[string]int
	}{
		{source, `"sourceAddressPrefixes":["127.0.0.0/8","192.0.2.1"]`, served},
		{source, `"sourceAddressPrefixes":["192.0.2.0/24"]`, dropped},
		{"Internet", "AzureFrontDoor.Backend", dropped},
		{"30080", "8080", dropped},
		{"30080", "30000-32767", served},
		{`"protocol":"*"`, `"protocol":"Udp"`, dropped},
		{`"destinationAddressPrefix":"*"`, `"destinationAddressPrefix":"` + address + `"`, dropped},
		{`"destinationAddressPrefix":"*"`, `"destinationAddressPrefix":"` + node.PrivateIPv4.String() + `"`, served},
	} {
		t.Log(c.with)
		a.put(rule, securityRule(c.old, c.with))
		a.reaches(address, c.want)
	}

	t.Log("The lowest priority wins.")
	a.put(group+"/securityRules/deny", securityRule("Allow", "Deny", "500", "501"))
	a.reaches(address, served)
	a.put(group+"/securityRules/deny", securityRule("Allow", "Deny", "500", "499"))
	a.reaches(address, dropped)
	a.delete(group + "/securityRules/deny")

	t.Log("With a group on both the subnet and the NIC, both must allow.")
	second := a.cloud.AddSecurityGroup(region, "second")
	a.cloud.SetSecurityGroup("one", second)
	a.reaches(address, dropped)
	a.cloud.AddSecurityRule(second, "all", azure.SecurityRuleProperties{})
	a.reaches(address, served)
	a.cloud.SetSecurityGroup(azure.DefaultSubnet(region), "")
	a.reaches(address, served)
	a.cloud.SetSecurityGroup("one", "")
	a.reaches(address, dropped)
}

func TestPrivateFrontendAndProbesPassByDefault(t *testing.T) {
	a := start(t, azure.Options{})
	node, _ := a.node("one")
	a.build(balancer(publicFrontend, privateFrontend), node.PrivateIPv4)
	address := a.cloud.Balancers()[0].Addresses[0]
	a.WaitReply(urlOf(address), "one")

	a.put(group+"/securityRules/deny", securityRule("Allow", "Deny", "Internet", "*"))
	a.waitHealthy()
	a.put(group+"/securityRules/probes", securityRule("500", "499", "Internet", "AzureLoadBalancer"))
	a.waitHealthy("one")
	a.reaches(address, dropped)
}

func TestAllProbedDownAndAffinity(t *testing.T) {
	a := start(t, azure.Options{})
	one, first := a.node("one")
	two, second := a.node("two")
	first.SetStatus(503)
	second.SetStatus(503)
	a.put(group+"/securityRules/web", securityRule())
	address := a.build(balancer(), one.PrivateIPv4, two.PrivateIPv4)
	if resp, err := a.Client().Get(urlOf(address)); err == nil {
		resp.Body.Close()
		t.Error("a flow began with every backend down")
	}
	a.put(web, balancer(`"port":`, `"noHealthyBackendsBehavior":"AllProbedUp","port":`))
	resp, err := a.Client().Get(urlOf(address))
	if err != nil {
		t.Fatal(err)
	}
	resp.Body.Close()
	a.health().has("up", "2", "loadBalancerBackendAddresses.0.reason", "Up_Probe_AllDownIsUp")

	first.SetStatus(200)
	second.SetStatus(200)
	a.put(web, balancer(`"frontendPort"`, `"loadDistribution":"SourceIP","frontendPort"`))
	a.waitHealthy("one", "two")
	a.reaches(address, map[string]int{a.WaitReply(urlOf(address), "").Server: 4})
}

func TestUDPOverIPv6(t *testing.T) {
	a := start(t, azure.Options{})
	node, _ := a.node("one")
	address := a.put(webIP, edited(standardIP, `"Static"`, `"Static","publicIPAddressVersion":"IPv6"`)).
		field("properties.ipAddress")
	a.put(web, balancer(`"Tcp"`, `"Udp"`))
	a.do("PUT", pool, members(node.PrivateIPv4)).refused(400, "LoadBalancingRuleIPVersionMismatch")
	a.put(pool, members(node.PublicIPv6))
	a.put(group+"/securityRules/web", securityRule("Internet", "::/0"))
	a.waitHealthy("one")

	conn, err := a.Net.DialBalancer(t.Context(), "udp", netip.AddrPortFrom(netip.MustParseAddr(address), 8080).String())
	if err != nil {
		t.Fatal(err)
	}
	defer conn.Close()
	simtest.Becomes(t, func() string {
		buf := make([]byte, 64)
		_, _ = conn.Write([]byte("ping"))
		_ = conn.SetReadDeadline(time.Now().Add(time.Second))
		n, _ := conn.Read(buf)
		return string(buf[:n])
	}, "one ping")

	a.cloud.SetSecurityGroup(azure.DefaultSubnet(region), "") // IPv6 probes need a group
	a.waitHealthy()
}

func TestForeignBalancers(t *testing.T) {
	a := start(t, azure.Options{})
	node, _ := a.node("one")
	a.Backend(node, 8080)
	shared := a.cloud.AddSharedBalancer(region, "kubernetes", 8080, 30080, "one")
	a.cloud.AddBalancer(region, "other", 8080, 30080, "one")
	a.cloud.AddSecurityRule(group, "theirs", azure.SecurityRuleProperties{})
	a.cloud.ReservePublicIP(region, "spare")
	for i, port := range []int{8080, 30080} {
		equal(t, a.WaitReply(urlOf(a.cloud.Balancers()[i].Addresses[0]), "one").Port, port)
	}
	a.do("PUT", shared+"/backendAddressPools/kubernetes", members(node.PrivateIPv4)).
		refused(400, "CannotMixIPBasedAddressesAndIPConfigurationsOnLoadBalancerBackendAddressPool")

	a.build(balancer())
	a.do("PUT", pool, members(node.PrivateIPv4)).refused(400, "RulesUseSameBackendPortProtocolAndIPConfig")
	address := a.cloud.Balancers()[1].Addresses[0]
	a.cloud.Edit(func(s *azure.State) { s.Delete(id("loadBalancers", "other")) })
	a.reaches(address, dropped)
	a.put(pool, members(node.PrivateIPv4))
	a.delete(shared)
	a.delete(web)
	equal(t, a.cloud.Leftovers(), []string{webIP})
}
