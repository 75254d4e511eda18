//go:build e2e

package install

import (
	"slices"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/spanlb/spanlb/e2e/internal/must"
	"github.com/spanlb/spanlb/e2e/internal/sandbox"
)

// withSecrets does the kubelet's part for a Pod's Secrets. It returns the container's arguments with each
// $(VARIABLE) expanded, and with each mount's path replaced by a folder that has the Secret's files.
func (c *cluster) withSecrets(t *testing.T, pod corev1.PodSpec) []string {
	t.Helper()
	read := func(name, key string) string {
		secret, err := c.Clientset.CoreV1().Secrets(sandbox.Namespace).Get(t.Context(), name, metav1.GetOptions{})
		if must.OK(t, err); secret.Data[key] == nil {
			t.Fatalf("the Secret %s has no key %s", name, key)
		}
		return string(secret.Data[key])
	}
	container := pod.Containers[0]
	var pairs []string
	for _, v := range container.Env {
		if v.ValueFrom != nil && v.ValueFrom.SecretKeyRef != nil {
			pairs = append(pairs, "$("+v.Name+")", read(v.ValueFrom.SecretKeyRef.Name, v.ValueFrom.SecretKeyRef.Key))
		}
	}
	for _, mount := range container.VolumeMounts {
		i := slices.IndexFunc(pod.Volumes, func(v corev1.Volume) bool { return v.Name == mount.Name })
		if source := pod.Volumes[i].Secret; source != nil {
			folder := t.TempDir()
			for _, item := range source.Items {
				must.Write(t, folder, item.Path, read(source.SecretName, item.Key))
			}
			pairs = append(pairs, mount.MountPath, folder)
		}
	}
	var args []string
	for _, arg := range container.Args {
		args = append(args, strings.NewReplacer(pairs...).Replace(arg))
	}
	return args
}
