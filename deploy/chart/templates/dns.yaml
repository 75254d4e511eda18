{{- if .Values.dns.enabled }}
{{- $dns := .Values.dns }}
{{- $volumes := include "spanlb.dnsVolumes" $dns | fromYaml -}}
apiVersion: v1
kind: ServiceAccount
metadata:
  name: spanlb-dns
  namespace: {{ .Release.Namespace | quote }}
  labels:
    {{- include "spanlb.labels" "dns" | nindent 4 }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: spanlb-dns
  labels:
    {{- include "spanlb.labels" "dns" | nindent 4 }}
rules:
  - apiGroups: [spanlb.dev]
    resources: [regionalbalancers]
    verbs: [get, list, watch]
---
{{ include "spanlb.binding" (dict "root" . "component" "dns" "role" "spanlb-dns" "account" "spanlb-dns") }}
{{- /* A Pod can name only one address of its node, so each host has a Deployment. */}}
{{- range $i, $host := $dns.hosts | default (list dict) }}
{{- $own := dict }}
{{- $values := deepCopy $dns }}
{{- if $host }}
{{- $own = dict "spanlb.dev/dns-host" (add1 $i | toString) }}
{{- $_ := mergeOverwrite $values (dict "podLabels" $own "nodeSelector" $host.nodeSelector) }}
{{- end }}
{{- with $dns.geoURLSecret }}
{{- $url := dict "name" "GEO_URL" "valueFrom" (dict "secretKeyRef" (dict "name" . "key" "url")) }}
{{- $_ := set $values "env" (append ($values.env | default list) $url) }}
{{- end }}
{{- $pod := dict "root" $ "component" "dns" "values" $values }}
{{- /* Queries keep coming until the Services have dropped the Pod. The hosts' Deployments all roll at once, so each stops later than the one before. */}}
{{- $stopAfter := add 5 (mul 60 $i) }}
{{- /* A Service's UDP flows stay until three readiness probes have failed. A host's port is better freed at once. */}}
{{- $shutdownDelay := and (not (or $host $dns.hostPort)) "18s" }}
---
{{- if $dns.hostPort }}
# {{ include "spanlb.hostPortWarning" $ }}
{{- end }}
apiVersion: apps/v1
kind: Deployment
metadata:
  name: spanlb-dns{{ if $host }}-{{ add1 $i }}{{ end }}
  namespace: {{ $.Release.Namespace | quote }}
  labels:
    {{- include "spanlb.labels" "dns" | nindent 4 }}
spec:
  replicas: {{ empty $host | ternary $dns.replicas 1 }}
  {{- if or $host $dns.hostPort }}
  # A new Pod cannot have the port while the old one does.
  strategy:
    rollingUpdate: {maxSurge: 0, maxUnavailable: 1}
  {{- end }}
  selector:
    matchLabels:
      {{- include "spanlb.labels" "dns" | nindent 6 }}
      {{- with $own }}
      {{- toYaml . | nindent 6 }}
      {{- end }}
  template:
    metadata:
      {{- include "spanlb.podMetadata" $pod | nindent 6 }}
    spec:
      serviceAccountName: spanlb-dns
      {{- if $i }}
      terminationGracePeriodSeconds: {{ add 25 $stopAfter }}
      {{- end }}
      {{- include "spanlb.podSpec" $pod | nindent 6 }}
      containers:
        - name: spanlb
          args:
            - dns
            {{- include "spanlb.commonFlags" $ | trim | nindent 12 }}
            {{- include "spanlb.flags" (dict
              "dns-listen" ":5353"
              "shutdown-delay" $shutdownDelay
              "dns-nameservers" $dns.nameservers
              "dns-apex" $dns.apex
              "dns-hostmaster" $dns.hostmaster
              "dns-probe-ranges" $dns.probeRanges
              "dns-geo-db" (and $dns.geoFile (printf "/etc/spanlb/geo/%s" $dns.geoFile | clean))
              "dns-geo-url" (empty $dns.geoURLSecret | ternary $dns.geoURL "$(GEO_URL)")
              "dnssec-key-file" (and $dns.dnssecKeySecret "/etc/spanlb/dnssec/keys")
              "dns-transfer-key-file" (and $dns.transfer.keySecret "/etc/spanlb/transfer/key")
              "dns-transfer-to" $dns.transfer.to
              "dns-notify" $dns.transfer.notify) | trim | nindent 12 }}
            {{- range $dns.extraArgs }}
            - {{ quote . }}
            {{- end }}
          ports:
            {{- range list "UDP" "TCP" }}
            - {name: dns-{{ lower . }}, protocol: {{ . }}, containerPort: 5353{{ if or $host $dns.hostPort }}, hostPort: 53{{ end }}{{ with $host.address }}, hostIP: {{ quote . }}{{ end }}}
            {{- end }}
            - {name: metrics, containerPort: 8080}
            - {name: health, containerPort: 8081}
          {{- include "spanlb.container" $pod | nindent 10 }}
          lifecycle:
            preStop:
              sleep: {seconds: {{ $stopAfter }}}
      {{- if $volumes }}
          volumeMounts:
            {{- range $name, $_ := $volumes }}
            - {name: {{ $name }}, mountPath: /etc/spanlb/{{ $name }}, readOnly: true}
            {{- end }}
      volumes:
        {{- range $name, $source := $volumes }}
        - name: {{ $name }}
          {{- omit $source "name" | toYaml | nindent 10 }}
        {{- end }}
      {{- end }}
{{- end }}
---
{{ include "spanlb.disruptionBudget" (dict "root" . "name" "spanlb-dns" "component" "dns") }}
---
apiVersion: v1
kind: Service
metadata:
  name: spanlb-dns
  namespace: {{ .Release.Namespace | quote }}
  labels:
    {{- include "spanlb.labels" "dns" | nindent 4 }}
  {{- with $dns.service.annotations }}
  annotations:
    {{- toYaml . | nindent 4 }}
  {{- end }}
spec:
  type: {{ $dns.service.type }}
  {{- if ne $dns.service.type "ClusterIP" }}
  # The rate limit and the list of secondaries go by the client's address.
  externalTrafficPolicy: Local
  {{- end }}
  {{- with $dns.service.loadBalancerClass }}
  loadBalancerClass: {{ quote . }}
  {{- end }}
  selector:
    {{- include "spanlb.labels" "dns" | nindent 4 }}
  ports:
    {{- $nodePort := and (ne $dns.service.type "ClusterIP") $dns.service.nodePort }}
    {{- range list "UDP" "TCP" }}
    - {name: dns-{{ lower . }}, protocol: {{ . }}, port: 53, targetPort: 5353{{ with $nodePort }}, nodePort: {{ int . }}{{ end }}}
    {{- end }}
---
# Its name gives every replica's address, for the controller to ask before a
# balancer drains.
apiVersion: v1
kind: Service
metadata:
  name: spanlb-dns-replicas
  namespace: {{ .Release.Namespace | quote }}
  labels:
    {{- include "spanlb.labels" "dns" | nindent 4 }}
spec:
  clusterIP: None
  selector:
    {{- include "spanlb.labels" "dns" | nindent 4 }}
  ports:
    - {name: dns-udp, protocol: UDP, port: 5353}
    - {name: dns-tcp, protocol: TCP, port: 5353}
    - {name: metrics, port: 8080, targetPort: metrics}
{{- end }}
