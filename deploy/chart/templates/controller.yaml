{{- $values := deepCopy .Values.controller }}
{{- if .Values.azureClientID }}
{{- range $key, $more := include "spanlb.azureIdentity" .Values | fromYaml }}
{{- $_ := set $values $key (concat (get $values $key | default list) $more) }}
{{- end }}
{{- end }}
{{- $pod := dict "root" . "component" "controller" "values" $values }}
{{- $checkServers := .Values.dns.checkServers }}
{{- if .Values.dns.enabled }}
{{- $checkServers = concat (list (printf "spanlb-dns-replicas.%s.svc:5353" .Release.Namespace)) .Values.dns.transfer.notify $checkServers }}
{{- end -}}
apiVersion: apps/v1
kind: Deployment
metadata:
  name: spanlb
  namespace: {{ .Release.Namespace | quote }}
  labels:
    {{- include "spanlb.labels" "controller" | nindent 4 }}
spec:
  replicas: {{ .Values.controller.replicas }}
  selector:
    matchLabels:
      {{- include "spanlb.labels" "controller" | nindent 6 }}
  template:
    metadata:
      {{- include "spanlb.podMetadata" $pod | nindent 6 }}
    spec:
      serviceAccountName: spanlb
      {{- include "spanlb.podSpec" $pod | nindent 6 }}
      containers:
        - name: spanlb
          args:
            - run
            {{- include "spanlb.commonFlags" . | trim | nindent 12 }}
            {{- include "spanlb.flags" (dict
              "default-implementation" .Values.defaultImplementation
              "load-balancer-class" .Values.loadBalancerClasses
              "default-exposure" .Values.defaultExposure
              "bridge" .Values.bridge
              "max-balancers-per-service" (int .Values.maxBalancersPerService | toString)
              "linger" .Values.linger
              "drain-margin" .Values.drainMargin
              "readiness-gates" .Values.readinessGates
              "gate-timeout" (and .Values.readinessGates .Values.gateTimeout)
              "hold-image" (and .Values.holdLastNode (include "spanlb.image" .))
              "hold-limit" (and .Values.holdLastNode .Values.holdLimit)
              "take-over" .Values.takeOver
              "nodebalancer-backend-ipv4-subnet" .Values.nodeBalancerBackendIPv4Subnet
              "nodebalancer-backend-ipv4-reserved-range" .Values.nodeBalancerBackendIPv4ReservedRange
              "dns-ttl" .Values.dns.ttl
              "dns-check-servers" $checkServers
              "external-dns" .Values.externalDNS.enabled
              "external-dns-route53" .Values.externalDNS.route53
              "dns-probe-ranges" (and .Values.externalDNS.enabled .Values.dns.probeRanges)) | trim | nindent 12 }}
            {{- range .Values.controller.extraArgs }}
            - {{ quote . }}
            {{- end }}
          ports:
            - {name: metrics, containerPort: 8080}
            - {name: health, containerPort: 8081}
          {{- include "spanlb.container" $pod | nindent 10 }}
          {{- with $values.volumeMounts }}
          volumeMounts:
            {{- toYaml . | nindent 12 }}
          {{- end }}
      {{- with $values.volumes }}
      volumes:
        {{- toYaml . | nindent 8 }}
      {{- end }}
---
{{ include "spanlb.disruptionBudget" (dict "root" . "name" "spanlb" "component" "controller") }}
---
apiVersion: v1
kind: Service
metadata:
  name: spanlb-metrics
  namespace: {{ .Release.Namespace | quote }}
  labels:
    {{- include "spanlb.labels" "controller" | nindent 4 }}
spec:
  clusterIP: None
  selector:
    {{- include "spanlb.labels" "controller" | nindent 4 }}
  ports:
    - {name: metrics, port: 8080, targetPort: metrics}
