package sandbox

import (
	"context"
	"fmt"
	"maps"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	"github.com/spf13/pflag"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/util/validation"
	"k8s.io/client-go/tools/clientcmd"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/spanlb/spanlb/e2e/internal/conformance"
	"github.com/spanlb/spanlb/e2e/internal/live"
	"github.com/spanlb/spanlb/e2e/internal/sandbox"
	"github.com/spanlb/spanlb/providers"
	"github.com/spanlb/spanlb/providers/aws"
	"github.com/spanlb/spanlb/providers/azure"
	"github.com/spanlb/spanlb/providers/gcp"
	"github.com/spanlb/spanlb/providers/hetzner"
	"github.com/spanlb/spanlb/providers/linode"
	"github.com/spanlb/spanlb/regions"
	"github.com/spanlb/spanlb/regions/v1alpha1"
)

const conformanceNodes = 4

// clusterFlags say where the account is read from.
type clusterFlags struct{ kubeconfig, context, namespace string }

func (f *clusterFlags) bind(fs *pflag.FlagSet) {
	fs.StringVar(&f.kubeconfig, "kubeconfig", "", "the kubeconfig file; by default $KUBECONFIG or ~/.kube/config")
	fs.StringVar(&f.context, "context", "", "the kubeconfig's context")
	fs.StringVar(&f.namespace, "namespace", sandbox.Namespace, "the namespace of the account's Secret")
}

// harness reads the account and its nodes from the cluster.
func (f conformanceFlags) harness(ctx context.Context, name string) (h conformance.Harness, err error) {
	kube, err := f.connect()
	if err != nil {
		return h, err
	}
	h, account, err := f.readAccount(ctx, kube, name)
	if err != nil {
		return h, err
	}
	h.Region, h.OtherRegion = strings.ToLower(f.region), strings.ToLower(f.otherRegion)
	if h.Region == h.OtherRegion {
		return h, fmt.Errorf("--region and --other-region are both %q", h.Region)
	}
	if h.Nodes, err = nodesOf(ctx, kube, account, h.Region, conformanceNodes); err != nil {
		return h, err
	}
	if h.OtherRegion != "" {
		if h.OtherNodes, err = nodesOf(ctx, kube, account, h.OtherRegion, 1); err != nil {
			return h, err
		}
	}
	switch provider := account.Spec.Provider; {
	case f.classic && provider != "aws":
		return h, fmt.Errorf("--aws-classic needs an account at AWS, and %s is at %s", name, provider)
	case f.classic:
		h.Prepare, h.OneCheck = conformance.AskForClassic, true
	case provider == "gcp" && h.WritesGCPFirewalls():
		// Passthrough leads to whatever listens on the nodes' own ports 80 and 443, and the suite needs no client.
		h.Prepare = conformance.AdmitNobody
	case provider == "azure":
		h.Prepare = separateNodePorts()
	}
	return h, checkNodePortsUnused(ctx, kube)
}

// suiteNodePorts are those that the suite's balancers lead to.
var suiteNodePorts = []int32{conformance.NodePort, conformance.SecondNodePort, conformance.MovedNodePort}

// separateNodePorts is for the cases with several balancers on a node. Azure lets only one rule lead to a node's port.
func separateNodePorts() func(*providers.Spec) {
	var turn atomic.Int32
	return func(spec *providers.Spec) {
		if name := spec.Owner.Service; name == "a" || len(name) == validation.DNS1035LabelMaxLength {
			spec.Ports[0].NodePort = suiteNodePorts[int(turn.Add(1))%len(suiteNodePorts)]
		}
	}
}

// readAccount returns a harness that has the account and its credentials, but no region yet.
func (f clusterFlags) readAccount(
	ctx context.Context, kube client.Reader, name string,
) (h conformance.Harness, account v1alpha1.CloudAccount, err error) {
	if err := kube.Get(ctx, client.ObjectKey{Name: name}, &account); err != nil {
		return h, account, fmt.Errorf("%w; `kubectl get cloudaccounts` lists the accounts", err)
	}
	if h, err = harnessOf(account); err != nil {
		return h, account, fmt.Errorf("CloudAccount %s: %w", name, err)
	}
	if name := account.Spec.CredentialsSecret; name != "" {
		var secret corev1.Secret
		if err := kube.Get(ctx, client.ObjectKey{Namespace: f.namespace, Name: name}, &secret); err != nil {
			return h, account, fmt.Errorf("the credentials, in --namespace %s: %w", f.namespace, err)
		}
		h.Account.Credentials = secret.Data
	}
	// Opening sends nothing, and finds credentials that are missing or malformed.
	if _, err := h.Provider.Open(h.Account); err != nil {
		return h, account, fmt.Errorf("CloudAccount %s: %w", name, err)
	}
	return h, account, nil
}

func (f clusterFlags) connect() (client.Client, error) {
	rules := clientcmd.NewDefaultClientConfigLoadingRules()
	rules.ExplicitPath = f.kubeconfig
	config, err := clientcmd.NewNonInteractiveDeferredLoadingClientConfig(rules,
		&clientcmd.ConfigOverrides{CurrentContext: f.context}).ClientConfig()
	if err != nil {
		return nil, fmt.Errorf("no cluster to read the account from; give --kubeconfig: %w", err)
	}
	scheme, builder := runtime.NewScheme(), runtime.NewSchemeBuilder(corev1.AddToScheme, v1alpha1.AddToScheme)
	if err := builder.AddToScheme(scheme); err != nil {
		return nil, err
	}
	return client.New(config, client.Options{Scheme: scheme})
}

func harnessOf(account v1alpha1.CloudAccount) (h conformance.Harness, err error) {
	spec := account.Spec
	switch spec.Provider {
	case "aws":
		h.Provider, h.IsWrite = aws.New(), isAWSWrite
	case "azure":
		h.Provider, h.IsWrite = azure.New(), conformance.IsAzureWrite
	case "gcp":
		h.Provider, h.IsWrite, h.Direct = gcp.New(), conformance.IsGCPWrite, true
	case "hetzner":
		h.Provider = hetzner.New()
	case "linode":
		h.Provider = linode.New()
	default:
		return h, fmt.Errorf("its provider is %s; want aws, azure, gcp, hetzner or linode", spec.Provider)
	}
	table := h.Provider.Info().AccountOptions
	h.Account = providers.Account{
		Name: account.Name, Endpoint: spec.Endpoint, Regions: map[string]providers.RegionSettings{},
	}
	if live.Simulated(h.Account) {
		h.MaxWait = 250 * time.Millisecond
	}
	if h.Account.Options, err = parseOptions(table, spec.Options); err != nil {
		return h, err
	}
	for name, region := range spec.Regions {
		values := map[string]string{}
		maps.Copy(values, spec.Options)
		maps.Copy(values, region.Options)
		options, err := parseOptions(table, values)
		if err != nil {
			return h, err
		}
		h.Account.Regions[strings.ToLower(name)] = providers.RegionSettings{
			Network: region.Network, Subnets: region.Subnets, Options: options,
		}
	}
	return h, h.Provider.Validate(h.Account)
}

func parseOptions(table providers.Table, values map[string]string) (providers.Options, error) {
	options, unknown, faults := table.Parse(values)
	switch {
	case len(faults) > 0:
		return nil, fmt.Errorf("%s", faults[0].Message)
	case len(unknown) > 0:
		return nil, fmt.Errorf("%q is not a known option", unknown[0])
	}
	return options, nil
}

// isAWSWrite goes by the action, since every request to AWS is a POST.
func isAWSWrite(_ *http.Request, body []byte) bool {
	form, _ := url.ParseQuery(string(body))
	action := form.Get("Action")
	return !strings.HasPrefix(action, "Describe") && !strings.HasPrefix(action, "Get") &&
		!strings.HasPrefix(action, "AssumeRole")
}

// nodesOf returns the account's first n ready nodes in a region, which the API server sorts by name.
func nodesOf(
	ctx context.Context, kube client.Reader, account v1alpha1.CloudAccount, region string, n int,
) (nodes []*regions.Node, err error) {
	selector := labels.Everything()
	if account.Spec.NodeSelector != nil {
		if selector, err = metav1.LabelSelectorAsSelector(account.Spec.NodeSelector); err != nil {
			return nil, err
		}
	}
	var list corev1.NodeList
	if err := kube.List(ctx, &list, client.MatchingLabelsSelector{Selector: selector}); err != nil {
		return nil, err
	}
	want := regions.Region{Provider: account.Spec.Provider, Name: region}
	for i := range list.Items {
		if node := regions.NodeOf(&list.Items[i]); node.Region == want && node.Eligible() && !node.NotReady {
			nodes = append(nodes, node)
		}
	}
	if len(nodes) < n {
		return nil, fmt.Errorf("the account has %d eligible nodes in %s, and the suite needs %d", len(nodes), want, n)
	}
	return nodes[:n], nil
}

// checkNodePortsUnused fails if a Service uses one of the suite's nodePorts, which its public
// balancers would expose.
func checkNodePortsUnused(ctx context.Context, kube client.Reader) error {
	var services corev1.ServiceList
	if err := kube.List(ctx, &services); err != nil {
		return err
	}
	for _, svc := range services.Items {
		for _, port := range svc.Spec.Ports {
			if slices.Contains(suiteNodePorts, port.NodePort) {
				return fmt.Errorf(
					"the suite would open nodePort %d of Service %s/%s to the internet; move that Service off %v",
					port.NodePort, svc.Namespace, svc.Name, suiteNodePorts)
			}
		}
	}
	return nil
}
