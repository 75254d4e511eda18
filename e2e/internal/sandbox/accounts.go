package sandbox

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"slices"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/spanlb/spanlb/e2e/internal/build"
	"github.com/spanlb/spanlb/e2e/internal/machines"
	"github.com/spanlb/spanlb/e2e/internal/sim/aws"
	"github.com/spanlb/spanlb/e2e/internal/sim/azure"
	"github.com/spanlb/spanlb/e2e/internal/sim/hetzner"
	"github.com/spanlb/spanlb/e2e/internal/sim/linode"
	"github.com/spanlb/spanlb/regions/v1alpha1"
)

// Providers names the simulated clouds.
var Providers = []string{"hetzner", "linode", "aws", "gcp", "azure"}

// The credentials of the sandbox's accounts. Each CloudAccount, and its Secret
// in [Namespace], is named after its provider.
const (
	HetznerToken       = hetzner.Token
	LinodeToken        = linode.Token
	AWSAccessKeyID     = aws.AccessKeyID
	AWSSecretAccessKey = aws.SecretAccessKey
)

// Credentials returns the data of a provider's Secret.
func (s *Sandbox) Credentials(provider string) map[string][]byte {
	switch opts := s.opts.Clouds; provider {
	case "hetzner":
		return map[string][]byte{"token": []byte(cmp.Or(opts.Hetzner.Token, HetznerToken))}
	case "linode":
		return map[string][]byte{"token": []byte(LinodeToken)}
	case "gcp":
		return map[string][]byte{"key.json": s.GCP.Key(s.GCPURL)}
	case "azure":
		return map[string][]byte{
			"tenant-id": []byte(azure.TenantID), "client-id": []byte(azure.ClientID),
			"client-secret": []byte(azure.ClientSecret),
		}
	default:
		return map[string][]byte{
			"access-key-id":     []byte(cmp.Or(opts.AWS.AccessKeyID, AWSAccessKeyID)),
			"secret-access-key": []byte(cmp.Or(opts.AWS.SecretAccessKey, AWSSecretAccessKey)),
		}
	}
}

func (s *Sandbox) createAccounts(ctx context.Context) error {
	opts, namespace := s.opts.Clouds, cmp.Or(s.partition, Namespace)
	var hetznerOptions map[string]string
	if opts.HetznerNetwork != "" {
		s.Hetzner.AddNetwork(opts.HetznerNetwork, machines.PrivateRange)
		hetznerOptions = map[string]string{"network": opts.HetznerNetwork}
	}
	err := s.Client.Create(ctx, build.Namespace(namespace))
	for _, spec := range []v1alpha1.CloudAccountSpec{
		{Provider: "hetzner", Endpoint: s.HetznerURL, Options: hetznerOptions},
		{Provider: "linode", Endpoint: s.LinodeURL},
		{Provider: "aws", Endpoint: s.AWSURL, Options: maps.Clone(opts.AWSAccount)},
		{Provider: "gcp", Endpoint: s.GCPURL, Options: maps.Clone(opts.GCPAccount)},
		{Provider: "azure", Endpoint: s.AzureURL, Options: s.azureOptions(azure.Subscription)},
	} {
		if name := spec.Provider; err == nil && !slices.Contains(opts.NoAccount, name) {
			err = s.createAccount(ctx, name, spec, s.Credentials(name))
		}
	}
	return err
}

func (s *Sandbox) createAccount(
	ctx context.Context, name string, spec v1alpha1.CloudAccountSpec, credentials map[string][]byte,
) error {
	spec.CredentialsSecret = name
	secret := &corev1.Secret{ObjectMeta: build.Meta(cmp.Or(s.partition, Namespace), name), Data: credentials}
	account := &v1alpha1.CloudAccount{ObjectMeta: s.ClusterScoped(name), Spec: spec}
	return errors.Join(s.Client.Create(ctx, secret), s.Client.Create(ctx, account))
}

func (s *Sandbox) azureOptions(subscription string) map[string]string {
	options := map[string]string{
		"subscription": subscription, "resource-group": azure.ResourceGroup, "authority": s.AzureURL,
	}
	maps.Copy(options, s.opts.Clouds.AzureAccount)
	return options
}

// AddAzureAccount makes a further subscription, and a CloudAccount that serves one region's nodes from it.
func (s *Sandbox) AddAzureAccount(ctx context.Context, subscription, region string) error {
	s.Azure.AddSubscription(subscription, region)
	credentials := s.Credentials("azure")
	credentials["client-id"] = []byte(subscription)
	return s.createAccount(ctx, "azure-"+region, v1alpha1.CloudAccountSpec{
		Provider: "azure", Endpoint: s.AzureURL, Options: s.azureOptions(subscription),
		NodeSelector: &metav1.LabelSelector{MatchLabels: map[string]string{corev1.LabelTopologyRegion: region}},
	}, credentials)
}
