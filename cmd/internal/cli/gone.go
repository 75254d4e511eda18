package cli

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"os"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/spanlb/spanlb/orchestrator"
	"github.com/spanlb/spanlb/regions/v1alpha1"
)

// cloudEnvironment names the variables that a cloud's own tools read.
type cloudEnvironment struct {
	// secret and options map the keys of an account's Secret and options to variables. secret is empty if the SDK finds
	// the credentials by itself.
	secret, options map[string]string
	// inFiles is set if the variables of secret hold paths.
	inFiles bool
	// endpoint is the variable for the API's URL, and endpointPath the end of it that an account leaves out.
	endpoint, endpointPath string
	// autoDeletes is set if the cloud may delete a reserved address with its balancer.
	autoDeletes bool
}

// The providers on premises are missing, because their balancers end with the cluster.
var cloudEnvironments = map[string]cloudEnvironment{
	"aws": {endpoint: "AWS_ENDPOINT_URL"},
	"azure": {
		secret: map[string]string{
			"tenant-id": "AZURE_TENANT_ID", "client-id": "AZURE_CLIENT_ID", "client-secret": "AZURE_CLIENT_SECRET",
		},
		options:  map[string]string{"subscription": "AZURE_SUBSCRIPTION_ID", "authority": "AZURE_AUTHORITY_HOST"},
		endpoint: "AZURE_RESOURCE_MANAGER_ENDPOINT",
	},
	"gcp": {
		secret: map[string]string{"key.json": "GOOGLE_APPLICATION_CREDENTIALS"}, inFiles: true,
		endpoint: "CLOUDSDK_API_ENDPOINT_OVERRIDES_COMPUTE", endpointPath: "/compute/v1",
	},
	"hetzner": {secret: map[string]string{"token": "HCLOUD_TOKEN"}, endpoint: "HCLOUD_ENDPOINT", autoDeletes: true},
	"linode":  {secret: map[string]string{"token": "LINODE_TOKEN"}, endpoint: "LINODE_URL"},
}

// account returns the account that the variables and the options describe. The options win.
func (e cloudEnvironment) account(provider string, options map[string]string) v1alpha1.CloudAccountSpec {
	endpoint := strings.TrimSuffix(strings.TrimSuffix(os.Getenv(e.endpoint), "/"), e.endpointPath)
	spec := v1alpha1.CloudAccountSpec{Provider: provider, Endpoint: endpoint, Options: map[string]string{}}
	for key, variable := range e.options {
		if value := os.Getenv(variable); value != "" {
			spec.Options[key] = value
		}
	}
	maps.Copy(spec.Options, options)
	return spec
}

func (e cloudEnvironment) credentials() (data map[string][]byte, err error) {
	if len(e.secret) == 0 {
		return nil, nil
	}
	data = map[string][]byte{}
	for _, key := range slices.Sorted(maps.Keys(e.secret)) {
		switch value := strings.TrimSpace(os.Getenv(e.secret[key])); {
		case value == "" && e.inFiles:
			return nil, fmt.Errorf("%s is not set; put the path of the account's %s there", e.secret[key], key)
		case value == "":
			return nil, fmt.Errorf("%s is not set; put the account's %s there", e.secret[key], key)
		case !e.inFiles:
			data[key] = []byte(value)
		default:
			if data[key], err = os.ReadFile(value); err != nil {
				// The error would quote the value, which may be the key itself.
				return nil, fmt.Errorf("%s must be the path of a file: %w", e.secret[key], errors.Unwrap(err))
			}
		}
	}
	return data, nil
}

func cloudNames() []string { return slices.Sorted(maps.Keys(cloudEnvironments)) }

// goneFlags describe to gc a cluster that no longer exists.
type goneFlags struct {
	noCluster, allowAutoDelete bool
	provider, install          string
	options                    map[string]string
}

func (f *goneFlags) bind(cmd *cobra.Command) {
	fs := cmd.Flags()
	fs.BoolVar(&f.noCluster, "no-cluster", false,
		"the cluster no longer exists, so all its balancers are orphans; needs --cluster-id and --provider")
	fs.StringVar(&f.provider, "provider", "",
		"with --no-cluster, the cloud to search: "+strings.Join(cloudNames(), ", "))
	fs.StringToStringVar(&f.options, "account-option", nil,
		"with --no-cluster, an option of the account, such as only-regions=eu-west-1")
	fs.StringVar(&f.install, "install", "",
		"with --no-cluster, the kube-system UID of the cluster that is gone, if several have had the id")
	fs.BoolVar(&f.allowAutoDelete, "allow-auto-delete", false,
		"with --no-cluster, also delete a balancer whose Primary IP Hetzner would delete with it")
	complete(cmd, "provider", cobra.FixedCompletions(cloudNames(), cobra.ShellCompDirectiveNoFileComp))
}

// cluster returns nil without --no-cluster.
func (f *goneFlags) cluster(cmd *cobra.Command) (*orchestrator.GoneCluster, error) {
	given := func(names ...string) string {
		return cmp.Or(slices.DeleteFunc(names, func(name string) bool { return !cmd.Flags().Changed(name) })...)
	}
	if !f.noCluster {
		if flag := given("provider", "account-option", "install", "allow-auto-delete"); flag != "" {
			return nil, fmt.Errorf("--%s is for a cluster that no longer exists; add --no-cluster, or leave it out",
				flag)
		}
		return nil, nil
	}
	if flag := given("kubeconfig", "context", "controller-namespace", "take-over"); flag != "" {
		return nil, fmt.Errorf("--%s is for a cluster that exists; leave out either it or --no-cluster", flag)
	}
	env, known := cloudEnvironments[f.provider]
	switch {
	case !known:
		return nil, fmt.Errorf("--provider %q: want one of %s", f.provider, strings.Join(cloudNames(), ", "))
	case f.install == "" && given("install") != "":
		// An unset variable in a script must not pick another cluster.
		return nil, errors.New("--install is empty; give a UID, or leave the flag out")
	}
	credentials, err := env.credentials()
	if err != nil {
		return nil, err
	}
	// The drivers' errors speak of a CloudAccount and its Secret.
	fmt.Fprintf(cmd.ErrOrStderr(),
		"note: the CloudAccount %s is made from the flags, and its credentials come from %s\n", f.provider,
		cmp.Or(strings.Join(slices.Sorted(maps.Values(env.secret)), ", "), "the SDK's default chain"))
	return &orchestrator.GoneCluster{
		Account: env.account(f.provider, f.options), Credentials: credentials,
		Install: f.install, GuardAddresses: env.autoDeletes && !f.allowAutoDelete,
	}, nil
}
