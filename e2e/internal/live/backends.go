package live

import (
	"context"
	"fmt"
	"net/netip"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/resource"
	"k8s.io/apimachinery/pkg/util/intstr"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/spanlb/spanlb/e2e/internal/build"
	"github.com/spanlb/spanlb/e2e/internal/conformance"
	"github.com/spanlb/spanlb/e2e/internal/wait"
)

// DefaultImage answers every request with a fixed text, so it is safe to put on the internet.
const DefaultImage = "hashicorp/http-echo:1.0"

const (
	podPort    = 5678
	nobody     = 65534
	apiTimeout = 30 * time.Second
	// unclaimed is a class for which no controller makes a balancer.
	unclaimed = "live.spanlb.dev/unclaimed"
	// These name the two sets of Pods, and their Services.
	oldApp, newApp = "old", "new"
)

// namespace holds one account's backends.
type namespace struct {
	kube        client.Client
	name, image string
	poll        wait.Poll
	// exists is also set if the reply to the create was lost.
	exists bool
}

// create runs two Pods on each of the first two nodes, and returns when they are ready.
func (n *namespace) create(ctx context.Context, l conformance.Live) (b conformance.Backends, err error) {
	// An abandoned create could still take effect after the clean-up.
	call, cancel := context.WithTimeout(context.WithoutCancel(ctx), apiTimeout)
	defer cancel()
	err = n.kube.Create(call, build.Namespace(n.name))
	if n.exists = !apierrors.IsForbidden(err) && !apierrors.IsAlreadyExists(err); err != nil {
		return b, err
	}
	var pods []*corev1.Pod
	for app, set := range map[string]*conformance.NodePortBackends{oldApp: &b.Old, newApp: &b.New} {
		for i := range set.Names {
			set.Names[i] = fmt.Sprintf("%s-pod-%d", app, i)
			pods = append(pods, n.pod(app, set.Names[i], l.Nodes[i].Name))
		}
	}
	if b.Old.NodePort, b.Healthy, err = n.expose(ctx, "app", oldApp); err != nil {
		return b, err
	}
	if b.New.NodePort, _, err = n.expose(ctx, "app", newApp); err != nil {
		return b, err
	}
	if _, b.Partial, err = n.expose(ctx, "pod", b.Old.Names[0]); err != nil {
		return b, err
	}
	// No Pod is admitted before the namespace has its ServiceAccount.
	err = n.poll.For(ctx, func() error {
		return n.kube.Get(ctx, client.ObjectKey{Namespace: n.name, Name: "default"}, &corev1.ServiceAccount{})
	})
	for _, pod := range pods {
		if err == nil {
			err = n.kube.Create(ctx, pod)
		}
	}
	for _, pod := range pods {
		if err == nil {
			err = n.poll.For(ctx, func() error { return n.ready(ctx, pod) })
		}
	}
	return b, err
}

func (n *namespace) pod(app, name, node string) *corev1.Pod {
	pod := build.Pod(n.name, name, node)
	pod.Labels = map[string]string{"app": app, "pod": name}
	size := corev1.ResourceList{
		corev1.ResourceCPU: resource.MustParse("20m"), corev1.ResourceMemory: resource.MustParse("32Mi"),
	}
	pod.Spec.AutomountServiceAccountToken, pod.Spec.TerminationGracePeriodSeconds = new(false), new(int64(1))
	pod.Spec.Containers = []corev1.Container{{
		Name: "echo", Image: n.image, Args: []string{"-text=" + name, fmt.Sprint("-listen=:", podPort)},
		Resources: corev1.ResourceRequirements{Requests: size},
		// These meet the restricted Pod Security Standard.
		SecurityContext: &corev1.SecurityContext{
			RunAsNonRoot: new(true), RunAsUser: new(int64(nobody)), AllowPrivilegeEscalation: new(false),
			Capabilities:   &corev1.Capabilities{Drop: []corev1.Capability{"ALL"}},
			SeccompProfile: &corev1.SeccompProfile{Type: corev1.SeccompProfileTypeRuntimeDefault},
		},
	}}
	return pod
}

// expose gives the Pods with a label a Service. Under policy Local, the Pod that answers shows which node was reached.
// Only the type LoadBalancer has a health port.
func (n *namespace) expose(ctx context.Context, label, value string) (nodePort, healthPort int32, err error) {
	svc := build.ServiceRef(n.name, value)
	svc.Spec = corev1.ServiceSpec{
		Type: corev1.ServiceTypeLoadBalancer, LoadBalancerClass: new(unclaimed),
		ExternalTrafficPolicy: corev1.ServiceExternalTrafficPolicyLocal,
		Selector:              map[string]string{label: value},
		IPFamilyPolicy:        new(corev1.IPFamilyPolicyPreferDualStack),
		Ports: []corev1.ServicePort{
			{Port: conformance.FrontPort, TargetPort: intstr.FromInt32(podPort)},
		},
	}
	err = n.kube.Create(ctx, svc)
	return svc.Spec.Ports[0].NodePort, svc.Spec.HealthCheckNodePort, err
}

// announce puts a passthrough balancer's address into the old Pods' Service, or kube-proxy would not serve it.
// It stays there until the next one replaces it, or the namespace is deleted.
func (n *namespace) announce(ctx context.Context, address netip.Addr) error {
	status := fmt.Sprintf(`{"status":{"loadBalancer":{"ingress":[{"ip":"%s","ipMode":"VIP"}]}}}`, address)
	return n.kube.Status().Patch(ctx, build.ServiceRef(n.name, oldApp), build.MergePatch(status))
}

func (n *namespace) ready(ctx context.Context, pod *corev1.Pod) error {
	if err := n.kube.Get(ctx, client.ObjectKeyFromObject(pod), pod); err != nil {
		return err
	}
	state := string(pod.Status.Phase)
	for _, c := range pod.Status.ContainerStatuses {
		if c.State.Waiting != nil {
			state = c.State.Waiting.Reason
		}
	}
	ready := slices.ContainsFunc(pod.Status.Conditions, func(c corev1.PodCondition) bool {
		return c.Type == corev1.PodReady && c.Status == corev1.ConditionTrue
	})
	return wait.That(ready, "Pod %s is not ready (%s); if the node cannot pull %s, name a mirror with --image",
		pod.Name, state, n.image)
}

// remove returns when the namespace is gone, also if ctx has ended.
func (n *namespace) remove(ctx context.Context) error {
	if !n.exists {
		return nil
	}
	ctx = context.WithoutCancel(ctx)
	return n.poll.For(ctx, func() error {
		call, cancel := context.WithTimeout(ctx, apiTimeout)
		defer cancel()
		switch err := n.kube.Delete(call, build.Namespace(n.name)); {
		case apierrors.IsNotFound(err):
			return nil
		case apierrors.IsForbidden(err):
			return wait.Abort(err)
		default:
			return wait.That(false, "it still exists (last error: %v)", err)
		}
	})
}
