package conformance

import (
	"fmt"
	"net/http"
	"slices"
	"strings"

	"github.com/spanlb/spanlb/providers"
	"github.com/spanlb/spanlb/regions/v1alpha1"
)

// IsAzureWrite is [Harness.IsWrite] for Azure, where a login and a question about health are POSTs.
func IsAzureWrite(r *http.Request, _ []byte) bool {
	read := strings.HasSuffix(r.URL.Path, "/oauth2/v2.0/token") || strings.HasSuffix(r.URL.Path, "/health")
	return r.Method != http.MethodGet && (r.Method != http.MethodPost || !read)
}

func azureExperiments() []Experiment {
	return []Experiment{
		{
			Name: "two-balancers", Claim: "One VM can be in the IP pools of two balancers.",
			Balancers: 2, run: twoBalancers,
		},
		{
			Name: "shared-backend-port", Claim: "Rules of two balancers cannot lead to the same port of a VM.",
			Balancers: 2, run: sharedBackendPort,
		},
		{
			Name: "put-keeps-members", Claim: "A PUT of a balancer keeps the pool members that it repeats.",
			run: putKeepsMembers,
		},
	}
}

// neighbour makes the balancer serve, and returns a second one for the same node, which does not exist yet.
func (x *experiment) neighbour(nodePort int32) *experiment {
	second := &experiment{trial: x.trial, live: x.live, driver: x.driver, spec: x.spec}
	second.spec.Owner.Service += "-2"
	second.spec.Ports = []v1alpha1.Port{port(FrontPort, nodePort)}
	x.converge(x.live.Backends.Old.Names[0])
	return second
}

func twoBalancers(x *experiment) (bool, string) {
	b := x.live.Backends
	second := x.neighbour(b.New.NodePort)
	if e := second.refusal(providers.ReasonCloudRejected); e != nil {
		return false, e.Message
	}
	second.converge(b.New.Names[0])
	// The driver is not called for the first one, since it would put back a member that Azure has moved.
	got := x.during(x.ask, x.live.Watch/3, func() {})
	return got.failed == 0, fmt.Sprintf("the second balancer served, and through the first %s", got)
}

func sharedBackendPort(x *experiment) (bool, string) {
	if x.neighbour(x.live.Backends.Old.NodePort).refusal("NodePortInUse") == nil {
		return false, "Azure accepted the second balancer"
	}
	return true, "Azure refused the second balancer, with the code that spanlb expects"
}

func putKeepsMembers(x *experiment) (bool, string) {
	x.converge(x.live.Backends.Old.Names[0])
	x.spec.Options = providers.Options{"service.beta.kubernetes.io/azure-load-balancer-tcp-idle-timeout": "5"}
	_, writes := x.driver.during(func() { x.ensure(x.driver, &x.spec) })
	put := func(part string) bool {
		return slices.ContainsFunc(writes, func(line string) bool {
			return strings.HasPrefix(line, http.MethodPut) && strings.Contains(line, part)
		})
	}
	switch {
	case put("/backendAddressPools/"):
		return false, "after the PUT, the driver had to write the pool again"
	case !put("/loadBalancers/"):
		x.fatalf("the edit caused no PUT of the balancer, but %q", writes)
	}
	return true, "after the PUT, the pool had its member"
}
