package cluster

import (
	"context"
	"maps"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/spanlb/spanlb/orchestrator/internal/model/accounts"
	"github.com/spanlb/spanlb/providers"
)

// ReasonNoCredentials marks an account whose Secret is missing.
const ReasonNoCredentials = "NoCredentials"

// WithCredentials returns an account's settings with its Secret's data.
func WithCredentials(
	ctx context.Context, reader client.Reader, namespace string, account *accounts.Account,
) (providers.Account, error) {
	config, name := account.Config, account.Spec.CredentialsSecret
	if account.Fault != nil || name == "" {
		return config, account.Fault
	}
	var secret corev1.Secret
	switch err := reader.Get(ctx, types.NamespacedName{Namespace: namespace, Name: name}, &secret); {
	case apierrors.IsNotFound(err):
		return config, providers.NeedsUser(ReasonNoCredentials,
			"CloudAccount %s names the Secret %s, which is not in namespace %s; create it there",
			account.Name, name, namespace)
	case err != nil:
		return config, providers.Retry(err, "the Secret %s/%s could not be read", namespace, name)
	}
	config.Credentials = map[string][]byte{}
	maps.Copy(config.Credentials, secret.Data)
	return config, nil
}
