package cli

import (
	"context"
	"maps"
	"slices"
	"time"

	"github.com/spf13/cobra"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	corev1client "k8s.io/client-go/kubernetes/typed/core/v1"
)

// completionTimeout keeps shell completion from hanging on an unreachable cluster.
const completionTimeout = 5 * time.Second

func complete(cmd *cobra.Command, flag string, with cobra.CompletionFunc) {
	cobra.CheckErr(cmd.RegisterFlagCompletionFunc(flag, with))
}

func (f *reportFlags) completeContexts(*cobra.Command, []string, string) ([]string, cobra.ShellCompDirective) {
	config, _ := f.loader().RawConfig() // A broken kubeconfig has no contexts to offer.
	return slices.Sorted(maps.Keys(config.Contexts)), cobra.ShellCompDirectiveNoFileComp
}

func (f *reportFlags) completeNamespaces(
	cmd *cobra.Command, _ []string, _ string,
) ([]string, cobra.ShellCompDirective) {
	lister := func(ctx context.Context, core corev1client.CoreV1Interface, _ string) (names []string) {
		if list, err := core.Namespaces().List(ctx, metav1.ListOptions{}); err == nil {
			for _, ns := range list.Items {
				names = append(names, ns.Name)
			}
		}
		return names
	}
	return f.completeFromCluster(cmd, lister)
}

func (f *reportFlags) completeServices(cmd *cobra.Command, _ []string, _ string) ([]string, cobra.ShellCompDirective) {
	lister := func(ctx context.Context, core corev1client.CoreV1Interface, namespace string) (names []string) {
		if list, err := core.Services(namespace).List(ctx, metav1.ListOptions{}); err == nil {
			for _, svc := range list.Items {
				if svc.Spec.Type == corev1.ServiceTypeLoadBalancer {
					names = append(names, svc.Name)
				}
			}
		}
		return names
	}
	return f.completeFromCluster(cmd, lister)
}

func (f *reportFlags) completeFromCluster(
	cmd *cobra.Command, list func(ctx context.Context, core corev1client.CoreV1Interface, namespace string) []string,
) ([]string, cobra.ShellCompDirective) {
	config, namespace, err := f.connect()
	if err != nil {
		return nil, cobra.ShellCompDirectiveNoFileComp
	}
	core, err := corev1client.NewForConfig(config)
	if err != nil {
		return nil, cobra.ShellCompDirectiveNoFileComp
	}
	ctx, cancel := context.WithTimeout(cmd.Context(), completionTimeout)
	defer cancel()
	return list(ctx, core, namespace), cobra.ShellCompDirectiveNoFileComp
}
