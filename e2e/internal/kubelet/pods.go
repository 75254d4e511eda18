package kubelet

import (
	"context"
	"net/netip"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/tools/cache"
	"k8s.io/utils/ptr"

	"github.com/spanlb/spanlb/e2e/internal/pod"
	"github.com/spanlb/spanlb/regions"
)

// runningPod is used only by the worker that is handling the Pod's queue key.
type runningPod struct {
	uid       types.UID
	node      *knownNode
	hostIP    netip.Addr
	addresses []netip.Addr
	started   time.Time
	// terminating is when the deletion was first seen.
	terminating time.Time

	// terminate is SIGTERM and kill is SIGKILL. Each may be called again.
	terminate, kill context.CancelFunc
	stopped         chan struct{}
}

func (k *Kubelet) syncPod(ctx context.Context, name cache.ObjectName) error {
	p, err := k.podLister.Pods(name.Namespace).Get(name.Name)
	k.mu.Lock()
	running := k.pods[name]
	if running != nil && (err != nil || p.UID != running.uid) {
		running.kill()
		delete(k.pods, name)
		running = nil
	}
	var node *knownNode
	var region regions.Region
	if err == nil {
		if known := k.nodes[p.Spec.NodeName]; known != nil && known.up {
			node, region = known, known.region
		}
	}
	k.mu.Unlock()

	switch {
	case err != nil:
		return err
	case running != nil && running.node != node:
		// Its Node is gone. The Pod garbage collector would take a minute to notice.
		running.kill()
		return k.remove(ctx, p)
	case node == nil:
		return nil
	case p.DeletionTimestamp != nil:
		return k.terminate(ctx, p, running)
	case p.Status.Phase == corev1.PodSucceeded || p.Status.Phase == corev1.PodFailed:
		if running != nil {
			running.kill()
		}
		return nil
	case running == nil:
		if running, err = k.startPod(ctx, p, node, region); err != nil {
			return err
		}
	}
	return k.report(ctx, p, running)
}

func (k *Kubelet) startPod(
	ctx context.Context, p *corev1.Pod, node *knownNode, region regions.Region,
) (*runningPod, error) {
	host, err := k.nodeLister.Get(p.Spec.NodeName)
	if err != nil {
		return nil, err
	}
	r := &runningPod{uid: p.UID, node: node, hostIP: hostIP(host), stopped: make(chan struct{})}
	stop := func(context.Context) {}
	if p.Spec.HostNetwork {
		r.addresses = []netip.Addr{r.hostIP}
	} else {
		r.addresses = k.fleet.AddPod(host.Name)
		id := pod.Identity{
			Pod: p.Name, Namespace: p.Namespace, Node: host.Name, Provider: region.Provider, Region: region.Name,
		}
		if stop, err = k.runtime.StartPod(ctx, Pod{Identity: id, Addresses: r.addresses}); err != nil {
			k.fleet.RemovePod(host.Name, r.addresses)
			return nil, err
		}
	}
	r.started = time.Now()
	name := cache.MetaObjectToName(p)
	alive, kill := context.WithCancel(ctx)
	serving, terminate := context.WithCancel(alive)
	r.kill, r.terminate = kill, terminate
	k.background.Go(func() {
		defer kill()
		<-serving.Done()
		stop(alive)
		if !p.Spec.HostNetwork {
			k.fleet.RemovePod(host.Name, r.addresses)
		}
		close(r.stopped)
		k.podQueue.Add(name)
	})
	k.mu.Lock()
	defer k.mu.Unlock()
	k.pods[name] = r
	return r, nil
}

func hostIP(node *corev1.Node) netip.Addr {
	read := regions.NodeOf(node)
	if addresses := append(read.InternalIPs, read.ExternalIPs...); len(addresses) > 0 {
		return addresses[0]
	}
	return netip.Addr{}
}

func (k *Kubelet) report(ctx context.Context, p *corev1.Pod, r *runningPod) error {
	untilProbed := time.Until(r.started.Add(readinessDelay(p)))
	if untilProbed > 0 {
		k.podQueue.AddAfter(cache.MetaObjectToName(p), untilProbed)
	}
	next := p.DeepCopy()
	setRunning(next, r, untilProbed <= 0 && p.Annotations[ReadyAnnotation] != "false")
	if equality.Semantic.DeepEqual(p.Status, next.Status) {
		return nil
	}
	_, err := k.client.CoreV1().Pods(p.Namespace).UpdateStatus(ctx, next, metav1.UpdateOptions{})
	return err
}

// terminate keeps the Pod ready and serving through its preStop sleep, as a
// kubelet does, and then gives it the rest of the grace period to finish.
func (k *Kubelet) terminate(ctx context.Context, p *corev1.Pod, r *runningPod) error {
	if r == nil {
		return k.remove(ctx, p)
	}
	if r.terminating.IsZero() {
		r.terminating = time.Now()
	}
	name, elapsed := cache.MetaObjectToName(p), time.Since(r.terminating)
	grace := time.Duration(ptr.Deref(p.DeletionGracePeriodSeconds, 0)) * time.Second
	if left := min(preStopSleep(p), grace) - elapsed; left > 0 {
		k.podQueue.AddAfter(name, left)
		return k.report(ctx, p, r)
	}
	r.terminate()
	if elapsed >= grace {
		r.kill()
	}
	select {
	case <-r.stopped:
		return k.remove(ctx, p)
	default:
		k.podQueue.AddAfter(name, max(grace-elapsed, time.Second))
		return nil
	}
}

// remove marks the Pod as ended before it deletes it, since a finalizer may keep the object.
func (k *Kubelet) remove(ctx context.Context, p *corev1.Pod) error {
	pods := k.client.CoreV1().Pods(p.Namespace)
	if p.Status.Phase == corev1.PodRunning || p.Status.Phase == corev1.PodPending {
		ended := p.DeepCopy()
		setEnded(ended)
		if _, err := pods.UpdateStatus(ctx, ended, metav1.UpdateOptions{}); err != nil {
			return err
		}
	}
	return pods.Delete(ctx, p.Name, metav1.DeleteOptions{
		GracePeriodSeconds: ptr.To[int64](0), Preconditions: metav1.NewUIDPreconditions(string(p.UID)),
	})
}
