{{- $metallb := .Values.rbac.metallb }}
{{- range $name, $account := .Values.accounts }}
{{- $metallb = or $metallb (eq ($account.provider | default $name) "metallb") }}
{{- end }}
{{- $binding := dict "root" . "component" "controller" "role" "spanlb" "account" "spanlb" -}}
apiVersion: v1
kind: ServiceAccount
metadata:
  name: spanlb
  namespace: {{ .Release.Namespace | quote }}
  labels:
    {{- include "spanlb.labels" "controller" | nindent 4 }}
  {{- with .Values.controller.serviceAccountAnnotations }}
  annotations:
    {{- toYaml . | nindent 4 }}
  {{- end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: spanlb
  labels:
    {{- include "spanlb.labels" "controller" | nindent 4 }}
rules:
  - apiGroups: [""]
    resources: [nodes]
    verbs: [list, watch]
  - apiGroups: [discovery.k8s.io]
    resources: [endpointslices]
    verbs: [list, watch]
  # A BalancerPolicy selects them by label, and kube-system's UID tells this cluster from a restored copy.
  - apiGroups: [""]
    resources: [namespaces]
    verbs: [get, list, watch]
  - apiGroups: [""]
    resources: [services]
    verbs: [get, list, watch, patch]
  - apiGroups: [""]
    resources: [services/status]
    verbs: [patch]
  - apiGroups: [spanlb.dev]
    resources: [regionalbalancers]
    verbs: [get, list, watch, create, update, patch, delete]
  - apiGroups: [spanlb.dev]
    resources: [cloudaccounts]
    verbs: [get, list, watch, patch]
  - apiGroups: [spanlb.dev]
    resources: [regiondrains, balancerpolicies]
    verbs: [list, watch]
  - apiGroups: [spanlb.dev]
    resources: [servicehistories]
    verbs: [get, list, create, update, delete]
  - apiGroups: [spanlb.dev]
    resources: [regionalbalancers/status, cloudaccounts/status]
    verbs: [patch]
  - apiGroups: [events.k8s.io]
    resources: [events]
    verbs: [create, patch]
  {{- if .Values.readinessGates }}
  - apiGroups: [""]
    resources: [pods]
    verbs: [list, watch]
  - apiGroups: [""]
    resources: [pods/status]
    verbs: [patch]
  {{- end }}
  {{- if .Values.rbac.bridge }}
  # The bridge's companion Services.
  - apiGroups: [""]
    resources: [services]
    verbs: [create, delete]
  {{- end }}
  {{- if $metallb }}
  # A MetalLB balancer is a Service, and MetalLB explains a refusal in an event.
  - apiGroups: [""]
    resources: [services]
    verbs: [create, update, delete]
  - apiGroups: [""]
    resources: [events]
    verbs: [list]
  - apiGroups: [metallb.io]
    resources: [ipaddresspools, servicel2statuses, servicebgpstatuses]
    verbs: [list]
  {{- end }}
---
{{ include "spanlb.binding" $binding }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: spanlb
  namespace: {{ .Release.Namespace | quote }}
  labels:
    {{- include "spanlb.labels" "controller" | nindent 4 }}
rules:
  # The accounts' credentials.
  - apiGroups: [""]
    resources: [secrets]
    verbs: [list, watch]
  # The record of the flags, for the command line and the next start.
  - apiGroups: [""]
    resources: [configmaps]
    resourceNames: [spanlb-config]
    verbs: [get, create, patch]
  # Leader election. RBAC cannot limit a plain create by name.
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    verbs: [create]
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    resourceNames: [spanlb]
    verbs: [get, update]
  - apiGroups: [""]
    resources: [events]
    verbs: [create, patch]
  {{- if .Values.holdLastNode }}
  # The holder Pods, and their owner.
  - apiGroups: [""]
    resources: [pods]
    verbs: [list, watch, create, delete]
  - apiGroups: [""]
    resources: [serviceaccounts]
    resourceNames: [spanlb-holder]
    verbs: [get]
  {{- end }}
  {{- if .Values.externalDNS.enabled }}
  - apiGroups: [externaldns.k8s.io]
    resources: [dnsendpoints]
    verbs: [list, create, patch, delete]
  {{- end }}
---
{{ include "spanlb.binding" (merge (dict "namespace" .Release.Namespace) $binding) }}
{{- range $namespace, $names := .Values.rbac.tlsSecrets }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: spanlb-tls
  namespace: {{ quote $namespace }}
  labels:
    {{- include "spanlb.labels" "controller" | nindent 4 }}
rules:
  - apiGroups: [""]
    resources: [secrets]
    {{- with $names }}
    resourceNames: {{ toJson . }}
    {{- end }}
    verbs: [get]
---
{{ include "spanlb.binding" (dict "root" $ "component" "controller" "role" "spanlb-tls" "account" "spanlb" "namespace" $namespace) }}
{{- end }}
---
# Whoever may view a namespace sees its balancers and their history.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: spanlb-view
  labels:
    {{- include "spanlb.labels" "controller" | nindent 4 }}
    rbac.authorization.k8s.io/aggregate-to-view: "true"
rules:
  - apiGroups: [spanlb.dev]
    resources: [regionalbalancers, servicehistories]
    verbs: [get, list, watch]
