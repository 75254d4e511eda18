package azure_test

import (
	"net/netip"
	"reflect"
	"strings"
	"testing"

	"github.com/spanlb/spanlb/e2e/internal/sim/azure"
)

func withRule(rule string) string {
	return balancer(`"loadBalancingRules":[`, `"loadBalancingRules":[`+rule+`,`)
}

func TestRefusals(t *testing.T) {
	a := start(t, azure.Options{Limits: azure.NoRateLimits()})
	addr := netip.MustParseAddr("10.0.3.3")
	a.build(balancer(), addr)
	a.put(group+"/securityRules/first", securityRule("500", "400"))
	a.cloud.AddBalancer(region, "other", 8081, 30081)
	a.cloud.ReservePublicIP("eastus", "far")
	a.cloud.ReservePublicIP(region, "basic", func(ip *azure.PublicIP) { ip.SKU.Name = "Basic" })
	prefix := `"Static","publicIPPrefix":{"id":"` + a.cloud.AddPublicIPPrefix(region, "block", 32) + `"}`
	label := `"Static","dnsSettings":{"domainNameLabel":"shop"}`
	a.put(webIP+"-a", edited(standardIP, `"Static"`, prefix))
	a.put(webIP+"-b", edited(standardIP, `"Static"`, label)).
		has("properties.dnsSettings.fqdn", "shop.westeurope.cloudapp.azure.com")
	before := a.cloud.State()

	newIP, rule, source := webIP+"2", group+"/securityRules/second", `"sourceAddressPrefix":"Internet"`
	ip := func(changes ...string) string { return edited(standardIP, changes...) }
	sources := func(list string) string { return securityRule(source, `"sourceAddressPrefixes":[`+list+`]`) }
	for _, c := range []struct{ id, body, code string }{
		{newIP, ip(`"sku"`, `"skew"`), "InvalidRequestFormat"},
		{newIP, `null`, "InvalidRequestFormat"},
		{newIP + strings.Repeat("x", 80), standardIP, "InvalidResourceName"},
		{newIP, ip(region, "atlantis"), "LocationNotAvailableForResourceType"},
		{newIP, ip(`"westeurope"`, `"westus","zones":["1"]`), "LocationNotSupportAvailabilityZones"},
		{newIP, ip(`"sku"`, `"tags":{"a/b":""},"sku"`), "InvalidTagNameCharacters"},
		{newIP, ip("Static", "Dynamic"), "StandardAndStandardV2SkuPublicIPAddressesMustBeStatic"},
		{newIP, ip(`"Static"`, label), "DnsRecordInUse"},
		{newIP, ip(`"Static"`, prefix), "PublicIpPrefixOutOfIpAddressesForPublicIp"},
		{webIP, ip(`"sku"`, `"zones":["1"],"sku"`), "ResourceAvailabilityZonesCannotBeModified"},

		{web, balancer(`{"name":"nodes"}`, `null`), "InvalidRequestFormat"},
		{web, balancer(`"Tcp"`, `"Sctp"`), "InvalidRequestFormat"},
		{web, balancer(webIP, id("publicIPAddresses", "far")), "InvalidResourceReference"},
		{web, balancer(webIP, id("publicIPAddresses", "basic")), "PublicIPAndLBSkuDoNotMatch"},
		{web, balancer(webIP, id("publicIPAddresses", "other")), "PublicIPAddressInUse"},
		{web, balancer(`{"name":"front"`, `{"name":"b","properties":{`+publicFrontend+`}},{"name":"front"`),
			"PublicIPReferencedByMultipleIPConfigs"},
		{web, balancer("probes/check", "probes/none"), "InvalidResourceReference"},
		{web, balancer(web+"/probes/check", "check"), "InvalidResourceReference"},
		{web, balancer("8080", "65535"), "PortValueIsOutOfRange"},
		{web, balancer(`"intervalInSeconds":5`, `"intervalInSeconds":4`), "ProbeIntervalIsOutOfRange"},
		{web, balancer(`"Http"`, `"Tcp"`), "ProbeRequestPathIsNotNull"},
		{web, withRule(balancingRule("HTTP", 81)), "DuplicateResourceName"},
		{web, withRule(balancingRule("b", 8080)), "RulesUseSameFrontendPortAndProtocol"},
		{web, withRule(balancingRule("b", 81)), "RulesUseSameBackendPortProtocolAndPool"},

		{pool, members(addr, addr), "DuplicateIpAddressesInBackendAddressPool"},
		{pool, members(netip.MustParseAddr("192.0.2.1")), "BackendAddressIpAddressNotInVirtualNetwork"},
		{pool, edited(members(addr), `"ipAddress"`, privateFrontend+`,"ipAddress"`),
			"IpBasedLbShouldHaveVnetPropertyEitherOnPoolOrBackendAddressLevel"},

		{rule, securityRule("500", "400"), "SecurityRuleConflict"},
		{rule, securityRule("500", "4097"), "SecurityRuleInvalidPriority"},
		{rule, securityRule("Internet", "Everyone"), "SecurityRuleInvalidAddressPrefix"},
		{rule, securityRule("30080", "80,443"), "SecurityRuleInvalidPortRange"},
		{rule, securityRule(`"sourcePortRange":"*",`, ""), "SecurityRuleParametersMissing"},
		{rule, securityRule(source, source+`,"description":"`+strings.Repeat("x", 141)+`"`),
			"SecurityRuleDescriptionTooLong"},
		{rule, sources(`"Internet"`), "SecurityRuleParameterContainsUnsupportedValue"},
		{rule, sources(`"10.1.0.0/16","192.0.2.0/24","10.0.0.0/8"`), "OverlappingSubnetsNotPermittedInSecurityRule"},
		{rule, sources(`"10.0.0.0/8","2001:db8::/32"`),
			"ResourceCannotContainAddressPrefixesFromDifferentAddressFamilies"},
	} {
		a.do("PUT", c.id, c.body).refused(400, c.code)
	}
	a.do("PUT", webIP, ip(region, "eastus")).refused(409, "InvalidResourceLocation")
	a.do("DELETE", pool, "").want(400)
	a.do("DELETE", group, "").refused(400, "InUseNetworkSecurityGroupCannotBeDeleted")
	if !reflect.DeepEqual(a.cloud.State(), before) {
		t.Error("a refused write changed the state")
	}
}
