package orchestrator

import (
	"context"
	"fmt"
	"net/http"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/spanlb/spanlb/orchestrator/internal/command/status"
	"github.com/spanlb/spanlb/orchestrator/internal/command/ui"
)

// UI returns the handler of the read-only web page, which watches the cluster until ctx ends. With AllNamespaces, a
// caller who may not list all Services gets Namespace. hosts are the names that a request may use, besides localhost
// and this machine's addresses.
func (c Commands) UI(ctx context.Context, hosts []string) (http.Handler, error) {
	catalog, kube, err := c.connect()
	if err != nil {
		return nil, err
	}
	if c.AllNamespaces && apierrors.IsForbidden(kube.List(ctx, &corev1.ServiceList{}, client.Limit(1))) {
		c.AllNamespaces = false
		fmt.Fprintf(c.Err, "note: you may not list all Services, so this shows namespace %s; -n picks another\n",
			c.Namespace)
	}
	return ui.New(ctx, ui.Options{
		Query:  status.Query{Catalog: catalog, ControllerNamespace: c.ControllerNamespace, Namespace: c.scope()},
		Client: kube, Hosts: hosts,
	}), nil
}
