package build

import (
	"fmt"
	"strings"
)

// These return manifests, for tests that apply an object again or give it to a
// command. Manifests can be joined with +.

// YAML is any object. metadata holds further entries of a flow mapping, and body further lines.
func YAML(apiVersion, kind, name, metadata, body string) string {
	const format = "\n---\napiVersion: %s\nkind: %s\nmetadata: {name: %s, %s}\n%s\n"
	return fmt.Sprintf(format, apiVersion, kind, name, metadata, body)
}

// ServiceYAML is a LoadBalancer Service with the selector app=web. spec holds the ports and any
// further entries of a flow mapping. Each annotation is a line of YAML. The namespace may be empty.
func ServiceYAML(namespace, name, spec string, annotations ...string) string {
	if namespace != "" {
		name += "\n  namespace: " + namespace
	}
	return fmt.Sprintf(`
---
apiVersion: v1
kind: Service
metadata:
  name: %s
  annotations:
    %s
spec: {type: LoadBalancer, selector: {app: web}, %s}
`, name, strings.Join(annotations, "\n    "), spec)
}

// DeploymentYAML is the Deployment web, whose Pods have the label app=web.
// nodeSelector holds the entries of a flow mapping.
func DeploymentYAML(namespace string, replicas int, nodeSelector string) string {
	return YAML("apps/v1", "Deployment", "web", "namespace: "+namespace, fmt.Sprintf(`spec:
  replicas: %d
  selector: {matchLabels: {app: web}}
  template:
    metadata: {labels: {app: web}}
    spec: {nodeSelector: {%s}, containers: [{name: web, image: web}]}`, replicas, nodeSelector))
}

// CRDYAML defines a namespaced kind that accepts any fields, for a program that the test does not run.
func CRDYAML(group, version, kind, plural string) string {
	const unapproved = "annotations: {api-approved.kubernetes.io: unapproved}"
	return YAML("apiextensions.k8s.io/v1", "CustomResourceDefinition", plural+"."+group, unapproved, fmt.Sprintf(`spec:
  group: %s
  scope: Namespaced
  names: {kind: %s, plural: %s}
  versions:
  - name: %s
    served: true
    storage: true
    schema: {openAPIV3Schema: {type: object, x-kubernetes-preserve-unknown-fields: true}}`,
		group, kind, plural, version))
}
