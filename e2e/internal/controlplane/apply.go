package controlplane

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/yaml"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/spanlb/spanlb/deploy"
)

// Apply is kubectl apply --server-side --force-conflicts for YAML or JSON
// documents. An object without a namespace goes into "default". A
// CustomResourceDefinition is served by the time the next document is applied.
func (c *ControlPlane) Apply(ctx context.Context, manifests string) error {
	documents := yaml.NewYAMLOrJSONDecoder(bytes.NewBufferString(manifests), 4096)
	for {
		var object unstructured.Unstructured
		switch err := documents.Decode(&object.Object); {
		case errors.Is(err, io.EOF):
			return nil
		case err != nil:
			return fmt.Errorf("read manifests: %w", err)
		case len(object.Object) == 0:
			continue
		}
		if err := c.applyObject(ctx, &object); err != nil {
			return fmt.Errorf("apply %s %s: %w", object.GetKind(), object.GetName(), err)
		}
	}
}

func (c *ControlPlane) applyObject(ctx context.Context, object *unstructured.Unstructured) error {
	namespaced, err := c.Client.IsObjectNamespaced(object)
	if err != nil {
		return err
	}
	if namespaced && object.GetNamespace() == "" {
		object.SetNamespace(metav1.NamespaceDefault)
	}
	err = c.Client.Apply(ctx, client.ApplyConfigurationFromUnstructured(object), client.FieldOwner("spanlb-sandbox"),
		client.ForceOwnership)
	if err != nil || object.GetKind() != "CustomResourceDefinition" {
		return err
	}
	return c.awaitServed(ctx, object)
}

func (c *ControlPlane) awaitServed(ctx context.Context, crd *unstructured.Unstructured) error {
	var kind schema.GroupKind
	kind.Group, _, _ = unstructured.NestedString(crd.Object, "spec", "group")
	kind.Kind, _, _ = unstructured.NestedString(crd.Object, "spec", "names", "kind")
	return takesEffect.For(ctx, func() error {
		_, err := c.Client.RESTMapper().RESTMapping(kind)
		return err
	})
}

func (c *ControlPlane) installCRDs(ctx context.Context) error {
	files, err := fs.Glob(deploy.CRDs, "crds/*.yaml")
	if err != nil {
		return err
	}
	for _, file := range files {
		manifest, err := deploy.CRDs.ReadFile(file)
		if err != nil {
			return err
		}
		if err := c.Apply(ctx, string(manifest)); err != nil {
			return err
		}
	}
	return nil
}
