package cli

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"strings"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/manager"

	"github.com/spanlb/spanlb/regions/v1alpha1"
)

// sampleSize is how many RegionalBalancers are read to find the flags that the last controller ran with.
const sampleSize = 500

// checkUnchanged fails if the cluster id or the DNS name flags differ from those of the existing balancers, since
// spanlb would abandon the balancers or drop their names. A replica that fails to start also stalls a rolling update,
// so the old replicas keep running.
func (f *nameFlags) checkUnchanged(ctx context.Context, mgr manager.Manager, namespace, renameFrom string) error {
	var some v1alpha1.RegionalBalancerList
	if err := mgr.GetAPIReader().List(ctx, &some, client.Limit(sampleSize)); err != nil {
		return fmt.Errorf("listing RegionalBalancers (are spanlb's CRDs installed?): %w", err)
	}
	recorded, err := recordedID(ctx, mgr.GetAPIReader(), namespace)
	if err != nil {
		return err
	}
	if err := cmp.Or(f.checkID(some.Items, recorded), f.checkNames(some.Items, renameFrom)); err != nil {
		return err
	}
	if recorded != "" && !strings.EqualFold(recorded, f.clusterID) {
		mgr.GetLogger().Info("the cluster id has changed; `spanlb gc --cluster-id="+recorded+
			"` lists what was preserved or orphaned under the old one", "was", recorded)
	}
	return nil
}

// checkOnceSynced runs checkNames after the cache has synced, because the DNS server must be able to start while the
// API server is down.
func (f *nameFlags) checkOnceSynced(mgr manager.Manager, renameFrom string) error {
	return mgr.Add(manager.RunnableFunc(func(ctx context.Context) error {
		var all v1alpha1.RegionalBalancerList
		// If the list fails, the DNS server logs that itself, and it serves no names that could be dropped.
		_ = mgr.GetClient().List(ctx, &all, client.UnsafeDisableDeepCopy)
		return f.checkNames(all.Items, renameFrom)
	}))
}

// recordedID returns the last leader's cluster id, or "" if that is unknown.
func recordedID(ctx context.Context, reader client.Reader, namespace string) (string, error) {
	var record corev1.ConfigMap
	err := reader.Get(ctx, client.ObjectKey{Namespace: namespace, Name: recordName}, &record)
	if err != nil && !apierrors.IsNotFound(err) && !apierrors.IsForbidden(err) {
		return "", fmt.Errorf("reading ConfigMap %s/%s: %w", namespace, recordName, err)
	}
	var args []string
	_ = json.Unmarshal([]byte(record.Data[recordKey]), &args) // A missing or malformed record gives no id.
	for _, arg := range args {
		if id, ok := strings.CutPrefix(arg, "--cluster-id="); ok {
			return strings.ToLower(id), nil
		}
	}
	return "", nil
}

// suffixOf returns what follows the Service and the namespace in a balancer's
// stable name, or "" if it has none.
func suffixOf(rb *v1alpha1.RegionalBalancer) string {
	if suffix, ok := strings.CutPrefix(rb.Spec.DNS.Hostname, rb.Spec.Service+"."+rb.Namespace+"."); ok {
		return suffix
	}
	return ""
}

func (f *nameFlags) checkID(balancers []v1alpha1.RegionalBalancer, recorded string) error {
	for i := range balancers {
		rb := &balancers[i]
		// Older objects lack ClusterLabel. Their hostname, if they have one, begins its suffix with the id.
		named, _, _ := strings.Cut(suffixOf(rb), ".")
		was := cmp.Or(rb.Labels[v1alpha1.ClusterLabel], named, recorded)
		if was != "" && !strings.EqualFold(was, f.clusterID) {
			return fmt.Errorf("--cluster-id is %q, but the balancers of Service %s/%s were made under %q, "+
				"and would be abandoned and go on being billed. Set --cluster-id=%s. "+
				"To change the id, first delete every Service that spanlb serves, while it runs under the old one",
				f.clusterID, rb.Namespace, rb.Spec.Service, was, was)
		}
	}
	return nil
}

// checkNames passes once any balancer has its new name, so --rename-from is
// needed for one start only.
func (f *nameFlags) checkNames(balancers []v1alpha1.RegionalBalancer, renameFrom string) error {
	plain := func(name string) string { return strings.ToLower(strings.TrimSuffix(strings.TrimSpace(name), ".")) }
	now := plain(f.clusterID + "." + f.controlPlaneRegion + "." + f.zoneName)
	var dropped *v1alpha1.RegionalBalancer
	for i := range balancers {
		switch suffix := suffixOf(&balancers[i]); suffix {
		case "":
		case now, plain(renameFrom):
			return nil
		default:
			dropped = &balancers[i]
		}
	}
	if dropped == nil {
		return nil
	}
	return fmt.Errorf("with these values of --zone and --control-plane-region, "+
		"%s and the other stable names would stop resolving. "+
		"Set them back or, once nothing points at the old names, add --rename-from=%s",
		dropped.Spec.DNS.Hostname, suffixOf(dropped))
}
