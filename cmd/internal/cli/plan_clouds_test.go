package cli

import "testing"

func TestPlanGCPAndAzure(t *testing.T) {
	const (
		only  = "spanlb.dev/regions: 'nbg1, us-central1, japaneast', "
		azure = "service.beta.kubernetes.io/azure-"
	)
	node := func(name, region, providerID string) string {
		return object("Node", "name: "+name+", labels: {far: x, topology.kubernetes.io/region: "+region+"}",
			"spec: {providerID: '"+providerID+"'}")
	}
	account := func(provider, spec string) string {
		return object("CloudAccount", "name: "+provider, "apiVersion: spanlb.dev/v1alpha1, spec: {provider: "+
			provider+", "+spec+"}")
	}
	service := func(annotations string) string {
		return node("iowa", "us-central1", "gce://p/us-central1-a/iowa") +
			node("tokyo", "japaneast", "azure:///subscriptions/s/resourceGroups/g/providers/x/virtualMachines/tokyo") +
			serviceWithPorts(only+annotations, "{port: 443}", "")
	}
	hetzner := account("hetzner", "")
	static := account("static", "nodeSelector: {matchLabels: {far: x}}, options: {public-addresses: 192.0.2.1}, "+
		"regions: {us-central1: {}, japaneast: {}}")
	const nbg, iowa, tokyo = "nbg1[nbg-a nbg-b]", "us-central1[iowa]", "japaneast[tokyo]"
	checkPlans(t, map[string]planCase{
		"prices": {service(""), []string{tokyo, iowa, nbg}, []string{"21.90 USD", "18.25 USD"}},
		"PROXY protocol is refused by the name of its setting": {
			service("load-balancer.hetzner.cloud/uses-proxyprotocol: 'true'"),
			[]string{nbg, "refusal UnsupportedSetting japaneast", "refusal UnsupportedSetting us-central1"},
			[]string{"uses-proxyprotocol asks for it"},
		},
		"a bad value is reported once": {
			service("networking.gke.io/load-balancer-type: Inner"), []string{"refusal InvalidAnnotation"}, nil,
		},
		"a static account keeps the nodes of clouds that have no account": {
			hetzner + static + service(""), []string{nbg, tokyo, iowa},
			[]string{"static/japaneast", "static/us-central1"},
		},
		"a cloud's account takes its nodes from it": {
			hetzner + static + account("gcp", "") + service(""), []string{iowa, nbg, tokyo},
			[]string{"gcp/us-central1", "static/japaneast"},
		},
		"but only those that it selects": {
			hetzner + static + account("gcp", "nodeSelector: {matchLabels: {other: x}}") + service(""),
			[]string{nbg, tokyo, iowa}, []string{"static/us-central1"},
		},
		"without an account, a cloud's annotations close no other region": {
			hetzner + static + service(azure+"allowed-service-tags: AzureCloud, "+azure+"typo: x"),
			[]string{nbg, tokyo, iowa, "warning OtherCloudAnnotation"}, nil,
		},
		"with one, they hold everywhere": {
			service(azure + "allowed-service-tags: AzureCloud"),
			[]string{tokyo, "refusal UnsupportedSetting us-central1", "refusal UnsupportedSetting nbg1"}, nil,
		},
	})
}
