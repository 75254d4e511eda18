package conformance

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"net/http"
	"slices"
	"strconv"
	"strings"

	"github.com/linode/linodego/v2"
	corev1 "k8s.io/api/core/v1"

	"github.com/spanlb/spanlb/providers"
)

const linodePrefix = "service.beta.kubernetes.io/linode-loadbalancer-"

func linodeExperiments() []Experiment {
	return []Experiment{
		{Name: "config-needs-node", Claim: "A create is refused if a config in it has no node.", run: configNeedsNode},
		{
			Name: "udp-health", Claim: "A UDP backend that passes its check is reported as up.",
			prepare: addUDP, run: udpHealth,
		},
		{
			Name: "firewall-swap", Claim: "Replacing a NodeBalancer's firewall leaves it open at no moment.",
			Lacks: "a client would miss a gap that is shorter than the time between its connections",
		},
	}
}

// linode returns a client for the requests that the driver never makes.
func (x *experiment) linode() *linodego.Client {
	client, err := linodego.NewClient(&http.Client{Transport: x.driver.tap(x.Account.Transport)})
	x.must(err)
	client.SetBaseURL(strings.TrimRight(cmp.Or(x.Account.Endpoint, "https://api.linode.com"), "/")).
		SetAPIVersion("v4beta").SetToken(x.credential("token")).SetDebug(false).SetRetryCount(0).UseCache(false)
	return &client
}

func (x *experiment) credential(key string) string {
	return strings.TrimSpace(string(x.Account.Credentials[key]))
}

// linodeConfig returns the balancer's config of a protocol, and its backends.
func (x *experiment) linodeConfig(
	protocol linodego.ConfigProtocol,
) (linodego.NodeBalancerConfig, []linodego.NodeBalancerNode) {
	ctx, cancel := x.uninterrupted()
	defer cancel()
	api := x.linode()
	id, err := strconv.Atoi(x.spec.ID)
	x.must(err)
	configs, err := api.ListNodeBalancerConfigs(ctx, id, nil)
	x.must(err)
	i := slices.IndexFunc(configs, func(c linodego.NodeBalancerConfig) bool { return c.Protocol == protocol })
	if i < 0 {
		x.fatalf("the NodeBalancer has no %s config", protocol)
	}
	nodes, err := api.ListNodeBalancerNodes(ctx, id, configs[i].ID, nil)
	x.must(err)
	return configs[i], nodes
}

// wantFirstNodesBody is failSecondNode for a cloud that checks only the traffic port.
func wantFirstNodesBody(l Live, spec *providers.Spec) {
	spec.HealthCheck = slowCheck()
	spec.Options = providers.Options{
		linodePrefix + "check-type": "http_body", linodePrefix + "check-body": l.Backends.Old.Names[0],
	}
}

func rejectedBackend(x *experiment) (bool, string) {
	// With the account's own drain time, the driver might delete the backend too soon.
	region := x.Account.Region(x.Region)
	options := providers.Options{}
	maps.Copy(options, region.Options)
	options["backend-drain-time"], region.Options = "1h", options
	x.Account.Regions = map[string]providers.RegionSettings{x.Region: region}
	x.driver = x.start()

	holds, evidence := x.keepsConnection(x.moveToSecondNode)
	_, nodes := x.linodeConfig(linodego.ProtocolTCP)
	i := slices.IndexFunc(nodes, func(n linodego.NodeBalancerNode) bool { return n.Mode == linodego.ModeReject })
	if i < 0 {
		x.fatalf("no backend is in mode reject")
	}
	return holds, fmt.Sprintf("%s; the backend's status was then %q", evidence, nodes[i].Status)
}

func configNeedsNode(x *experiment) (bool, string) {
	options := linodego.NodeBalancerCreateOptions{
		Label: new(x.spec.Owner.Name("")), Region: x.Region,
		Configs: []linodego.NodeBalancerConfigCreateOptions{
			{Port: FrontPort, Protocol: linodego.ProtocolTCP, Nodes: []linodego.NodeBalancerNodeCreateOptions{}},
		},
	}
	// With the driver's name and tags, the clean-up finds the balancer even if the reply is lost.
	for key, value := range x.spec.Owner.Tags() {
		options.Tags = append(options.Tags, key+":"+value)
	}
	ctx, cancel := x.uninterrupted()
	defer cancel()
	x.remember(x.driver, &x.spec)
	made, err := x.linode().CreateNodeBalancer(ctx, options)
	if e, ok := errors.AsType[*linodego.Error](err); ok && e.Code == http.StatusBadRequest &&
		strings.Contains(e.Message, "nodes") {
		return true, "Linode answered: " + e.Message
	}
	x.must(err)
	x.spec.ID = strconv.Itoa(made.ID)
	x.remember(x.driver, &x.spec)
	return false, "Linode created the NodeBalancer"
}

// addUDP adds a UDP port, which is checked over HTTP on the health port.
func addUDP(l Live, spec *providers.Spec) {
	udp := port(FrontPort+1, l.Backends.Old.NodePort)
	udp.Protocol = corev1.ProtocolUDP
	spec.Ports, spec.Options = append(spec.Ports, udp), providers.Options{linodePrefix + "nodebalancer-type": "premium"}
}

func udpHealth(x *experiment) (bool, string) {
	x.converge(x.live.Backends.Old.Names[0])
	x.sleep(x.live.Watch)
	config, nodes := x.linodeConfig(linodego.ProtocolUDP)
	if config.Check != linodego.CheckHTTP || len(nodes) != 1 {
		x.fatalf("the UDP config has the check %q and %d backends; want http and 1", config.Check, len(nodes))
	}
	return strings.EqualFold(nodes[0].Status, "up"),
		fmt.Sprintf("%s after the TCP port first answered, the status was %q", x.live.Watch, nodes[0].Status)
}
