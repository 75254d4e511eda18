{{- /* Renders nothing. It refuses what the schema cannot see. */}}
{{- with .Values }}
{{- if and (or .dns.enabled .externalDNS.enabled) (not .zone) }}
{{- fail "dns.enabled and externalDNS.enabled need a zone, such as lb.example.com" }}
{{- end }}
{{- if and .zone (not .controlPlaneRegion) }}
{{- fail "zone needs controlPlaneRegion, the label between the cluster id and the zone, such as eu" }}
{{- end }}
{{- if and .dns.enabled .externalDNS.enabled (not .dns.checkServers) }}
{{- fail "with both dns.enabled and externalDNS.enabled, list your DNS provider's name servers in dns.checkServers, or draining would not wait for them" }}
{{- end }}
{{- if and .dns.dnssecKeySecret (not .dns.enabled) }}
{{- fail "dns.dnssecKeySecret needs dns.enabled. With external-dns alone, remove it and have your DNS provider sign the zone" }}
{{- end }}
{{- if and .dns.dnssecKeySecret (or .dns.transfer.keySecret .dns.transfer.to .dns.transfer.notify) }}
{{- fail "secondaries would serve the zone unsigned, and validating resolvers would refuse their answers: remove dns.transfer and the secondaries' NS records, or remove dns.dnssecKeySecret" }}
{{- end }}
{{- $geo := list .dns.geoVolume .dns.geoURL .dns.geoURLSecret | compact }}
{{- if gt (len $geo) 1 }}
{{- fail "dns.geoVolume, dns.geoURL and dns.geoURLSecret each give the database: keep one" }}
{{- end }}
{{- if ne (empty .dns.geoVolume) (empty .dns.geoFile) }}
{{- fail "set both dns.geoVolume and dns.geoFile, the database's path inside that volume, or neither" }}
{{- end }}
{{- if and $geo (not .dns.enabled) }}
{{- fail "only spanlb's own DNS server reads the database: set dns.enabled, or remove the dns.geo values. For a zone at Route 53, set externalDNS.route53" }}
{{- end }}
{{- if and .externalDNS.route53 (not .externalDNS.enabled) }}
{{- fail "externalDNS.route53 needs externalDNS.enabled" }}
{{- end }}
{{- if and (or .dns.transfer.keySecret .dns.transfer.to .dns.transfer.notify) (not (and .dns.enabled .dns.transfer.keySecret .dns.transfer.to)) }}
{{- fail "secondaries need dns.enabled, dns.transfer.keySecret and dns.transfer.to" }}
{{- end }}
{{- if and .dns.hostPort .dns.hosts }}
{{- fail "dns.hosts replaces dns.hostPort: remove dns.hostPort" }}
{{- end }}
{{- if ne (empty .azureTenantID) (empty .azureClientID) }}
{{- fail "Azure's workload identity needs both azureTenantID and azureClientID" }}
{{- end }}
{{- if and .bridge (not .rbac.bridge) }}
{{- fail "bridge needs rbac.bridge" }}
{{- end }}
{{- end }}

{{- /* The controller's record outlives an uninstall, as the balancers do. */}}
{{- $record := lookup "v1" "ConfigMap" .Release.Namespace "spanlb-config" }}
{{- $was := dict }}
{{- range $arg := dig "data" "args" "[]" $record | fromJsonArray }}
{{- $flag := splitn "=" 2 $arg }}
{{- $_ := set $was $flag._0 ($flag._1 | default "" | lower | trimSuffix ".") }}
{{- end }}
{{- $id := get $was "--cluster-id" }}
{{- if and $id .Values.clusterID (ne $id .Values.clusterID) }}
{{- fail (printf "clusterID was %q, and under another id spanlb would not know its balancers. Set it back or, if there are none, run: kubectl -n %s delete configmap spanlb-config" $id .Release.Namespace) }}
{{- end }}
{{- $suffix := printf "%s.%s.%s" $id (get $was "--control-plane-region") (get $was "--zone") }}
{{- $allowed := list (printf "%s.%s.%s" $id .Values.controlPlaneRegion .Values.zone) (.Values.renameFrom | default "") }}
{{- range $name := $allowed }}
{{- $allowed = append $allowed (lower $name | trimSuffix ".") }}
{{- end }}
{{- if and (get $was "--zone") (not (has $suffix $allowed)) }}
{{- fail (printf "with this zone and controlPlaneRegion, the names under %s would stop resolving. Set them back or, once nothing points at those names, set renameFrom=%s" $suffix $suffix) }}
{{- end }}
