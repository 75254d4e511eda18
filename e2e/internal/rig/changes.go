package rig

import (
	"context"
	"fmt"
	"time"

	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/spanlb/spanlb/e2e/internal/build"
)

// MovePod puts one of a Service's Pods on another node.
func (r *Rig) MovePod(ctx context.Context, s Service, pod int, node string) error {
	return r.Client.Patch(ctx, s.slice(), replace(fmt.Sprintf("/endpoints/%d/nodeName", pod), node))
}

// ReplacePod gives a Service's last Pod a new address on the same node, which
// alters nothing for a balancer. Successive calls need different serials.
func (r *Rig) ReplacePod(ctx context.Context, s Service, serial int) error {
	return r.Client.Patch(ctx, s.slice(),
		replace(fmt.Sprintf("/endpoints/%d/addresses/0", len(s.Pods)-1), build.PodAddress(len(s.Pods)+serial)))
}

// Heartbeat updates a Node's status as a kubelet does. Successive serials cycle through all nodes,
// and each sets a different time, so the patch is never a no-op.
func (r *Rig) Heartbeat(ctx context.Context, serial int) error {
	name := r.nodes[serial%len(r.nodes)].Name
	at := time.Now().Add(time.Duration(serial+1) * time.Second).UTC().Format(time.RFC3339)
	return r.Client.Status().Patch(ctx, build.Node(name, nil), replace("/status/conditions/0/lastHeartbeatTime", at))
}

func replace(path, value string) client.Patch {
	return client.RawPatch(types.JSONPatchType,
		fmt.Appendf(nil, `[{"op": "replace", "path": %q, "value": %q}]`, path, value))
}
