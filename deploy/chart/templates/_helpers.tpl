{{/*
A cluster has one spanlb, so names are fixed: Helm then refuses a second release.
*/}}

{{/* Takes the component. */}}
{{- define "spanlb.labels" -}}
app.kubernetes.io/name: spanlb
app.kubernetes.io/component: {{ . }}
{{- end }}

{{- define "spanlb.user" -}}
system:serviceaccount:{{ .Release.Namespace }}:spanlb
{{- end }}

{{- define "spanlb.image" -}}
{{- with .Values.image -}}
{{ required "set image.repository: no image is published, so build one with `make image` and push it to your registry" .repository }}
{{- if .digest }}@{{ .digest }}{{ else }}:{{ .tag | default $.Chart.AppVersion }}{{ end }}
{{- end }}
{{- end }}

{{/* Takes a map of flag to value, and leaves out those that are empty. */}}
{{- define "spanlb.flags" -}}
{{- range $name, $value := . }}
{{- if $value }}
- {{ printf "--%s=%s" $name (kindIs "slice" $value | ternary (join "," $value) (toString $value)) | quote }}
{{- end }}
{{- end }}
{{- end }}

{{/* The flags that `spanlb run` and `spanlb dns` share. */}}
{{- define "spanlb.commonFlags" -}}
{{- include "spanlb.flags" (dict
  "cluster-id" (required "set clusterID: it marks this cluster's balancers in the clouds, and must never change" .Values.clusterID)
  "control-plane-region" .Values.controlPlaneRegion
  "zone" .Values.zone
  "rename-from" .Values.renameFrom
  "namespace" .Release.Namespace
  "log-level" .Values.logLevel
  "health-listen" ":8081"
  "metrics-listen" ":8080") }}
{{- /* Null removes a range that an earlier values file set. */}}
{{- range $cidr, $place := .Values.dns.clientRanges }}
{{- if $place }}
- {{ printf "--dns-client-ranges=%s=%s" $cidr $place | quote }}
{{- end }}
{{- end }}
{{- end }}

{{/* The next three take root, component, and values: that component's. */}}
{{- define "spanlb.podMetadata" -}}
labels:
  {{- merge (include "spanlb.labels" .component | fromYaml) .values.podLabels | toYaml | nindent 2 }}
{{- with .values.podAnnotations }}
annotations:
  {{- toYaml . | nindent 2 }}
{{- end }}
{{- end }}

{{- define "spanlb.podSpec" -}}
enableServiceLinks: false
securityContext:
  runAsNonRoot: true
  runAsUser: 65532
  runAsGroup: 65532
  seccompProfile:
    type: RuntimeDefault
nodeSelector:
  {{- merge (dict "kubernetes.io/os" "linux") .values.nodeSelector | toYaml | nindent 2 }}
{{- range $key := list "priorityClassName" "tolerations" "affinity" "topologySpreadConstraints" }}
{{- if get $.values $key }}
{{ pick $.values $key | toYaml }}
{{- end }}
{{- end }}
{{- if not .values.topologySpreadConstraints }}
topologySpreadConstraints:
  {{- range list "topology.kubernetes.io/region" "kubernetes.io/hostname" }}
  - topologyKey: {{ . }}
    maxSkew: 1
    whenUnsatisfiable: ScheduleAnyway
    matchLabelKeys: [pod-template-hash]
    labelSelector:
      matchLabels:
        {{- include "spanlb.labels" $.component | nindent 8 }}
  {{- end }}
{{- end }}
{{- with .root.Values.image.pullSecrets }}
imagePullSecrets:
  {{- range . }}
  - name: {{ quote . }}
  {{- end }}
{{- end }}
{{- end }}

{{- define "spanlb.hostPortWarning" -}}
WARNING: dns.hostPort takes port 53 on every address of a node, that of the node's own resolver included. Use dns.hosts instead.
{{- end }}

{{- define "spanlb.container" -}}
image: {{ include "spanlb.image" .root | quote }}
imagePullPolicy: {{ .root.Values.image.pullPolicy }}
securityContext:
  allowPrivilegeEscalation: false
  readOnlyRootFilesystem: true
  capabilities:
    drop: [ALL]
terminationMessagePolicy: FallbackToLogsOnError
{{- /* On a starved node the start can take longer than the liveness probe allows. */}}
startupProbe:
  httpGet: {path: /healthz, port: health}
  periodSeconds: 2
  timeoutSeconds: 5
  failureThreshold: 150
livenessProbe:
  httpGet: {path: /healthz, port: health}
  timeoutSeconds: 5
  failureThreshold: 6
readinessProbe:
  httpGet: {path: /readyz, port: health}
  periodSeconds: 5
  timeoutSeconds: 5
{{- range $key := list "resources" "env" }}
{{- if get $.values $key }}
{{ pick $.values $key | toYaml }}
{{- end }}
{{- end }}
{{- end }}

{{/* Takes the values, and gives what Azure's workload identity adds to `controller`. */}}
{{- define "spanlb.azureIdentity" -}}
env:
  - {name: AZURE_TENANT_ID, value: {{ quote .azureTenantID }}}
  - {name: AZURE_CLIENT_ID, value: {{ quote .azureClientID }}}
  - {name: AZURE_FEDERATED_TOKEN_FILE, value: /var/run/secrets/spanlb/azure/token}
volumeMounts:
  - {name: azure-token, mountPath: /var/run/secrets/spanlb/azure, readOnly: true}
volumes:
  - name: azure-token
    projected:
      sources:
        - serviceAccountToken: {path: token, audience: "api://AzureADTokenExchange"}
{{- end }}

{{/*
Takes `dns`, and gives the sources of its volumes by name. Each is mounted whole
at /etc/spanlb/<name>, because a subPath would never show an edit.
*/}}
{{- define "spanlb.dnsVolumes" -}}
{{- with .transfer.keySecret }}
transfer: {secret: {secretName: {{ quote . }}}}
{{- end }}
{{- with .dnssecKeySecret }}
{{- /* With `items`, a Secret that lacks the key is named in the Pod's events. */}}
dnssec: {secret: {secretName: {{ quote . }}, items: [{key: keys, path: keys}]}}
{{- end }}
{{- with .geoVolume }}
geo: {{ toJson . }}
{{- end }}
{{- end }}

{{/* Takes root, name and component. */}}
{{- define "spanlb.disruptionBudget" -}}
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: {{ .name }}
  namespace: {{ .root.Release.Namespace | quote }}
  labels:
    {{- include "spanlb.labels" .component | nindent 4 }}
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels:
      {{- include "spanlb.labels" .component | nindent 6 }}
{{- end }}

{{/*
Takes root, component, and the name of a role and of its ServiceAccount. With a
namespace it binds a Role, and without one a ClusterRole.
*/}}
{{- define "spanlb.binding" -}}
{{- $kind := empty .namespace | ternary "ClusterRole" "Role" -}}
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ $kind }}Binding
metadata:
  name: {{ .role }}
  {{- with .namespace }}
  namespace: {{ quote . }}
  {{- end }}
  labels:
    {{- include "spanlb.labels" .component | nindent 4 }}
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: {{ $kind }}
  name: {{ .role }}
subjects:
  - kind: ServiceAccount
    name: {{ .account }}
    namespace: {{ .root.Release.Namespace | quote }}
{{- end }}
