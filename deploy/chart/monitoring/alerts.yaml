# A Prometheus rule file. The chart's PrometheusRule is made from it.
#
# Only the leader reports most gauges, so they have a gap when it changes. The alerts on them drop the label
# instance, and keep_firing_for carries them over the gap. A longer one also joins a flapping region's outages.
groups:
  - name: spanlb
    rules:
      - alert: SpanlbNoLeader
        expr: absent(leader_election_master_status{name="spanlb"} == 1)
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: No spanlb controller leads, so balancers do not follow their Pods.
          description: Look at the Pods of the Deployment spanlb, and at whether Prometheus scrapes them.
          runbook_url: https://github.com/spanlb/spanlb/blob/main/docs/runbooks.md#spanlbnoleader
      - alert: SpanlbServiceDown
        expr: max by (service_namespace, service_name) (spanlb_service_down) > 0
        for: 2m
        keep_firing_for: 5m
        labels: {severity: critical}
        annotations:
          summary: The Service {{ $labels.service_namespace }}/{{ $labels.service_name }} has no healthy region.
          description: "`spanlb status {{ $labels.service_namespace }}/{{ $labels.service_name }}` gives each region's cause."
          runbook_url: https://github.com/spanlb/spanlb/blob/main/docs/runbooks.md#spanlbservicedown
      # Without the label cause, since one outage can pass through several.
      - alert: SpanlbRegionUnhealthy
        expr: sum by (provider, region) (max by (provider, region, cause) (spanlb_balancers_unhealthy)) > 0
        for: 5m
        keep_firing_for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $value }} balancers in {{ $labels.provider }}/{{ $labels.region }} are unhealthy."
          description: Their Services are answered with other regions, if they have any. `spanlb status -A` gives each cause.
          runbook_url: https://github.com/spanlb/spanlb/blob/main/docs/runbooks.md#spanlbregionunhealthy
      # A new leader counts the changes afresh, which takes up to 25 min.
      - alert: SpanlbRegionFlapping
        expr: max by (provider, region) (spanlb_balancers_flapping) > 0
        keep_firing_for: 30m
        labels: {severity: warning}
        annotations:
          summary: "{{ $value }} balancers in {{ $labels.provider }}/{{ $labels.region }} keep leaving and rejoining DNS answers."
          description: Some clients fail each time. `spanlb drain {{ $labels.provider }}/{{ $labels.region }}` keeps the region out.
          runbook_url: https://github.com/spanlb/spanlb/blob/main/docs/runbooks.md#spanlbregionflapping
      # A failed write is tried again within 5 min, so the window holds a failure for as long as the fault lasts.
      - alert: SpanlbHistoryFailing
        expr: sum(rate(spanlb_history_writes_total{result="failure"}[10m])) > 0
        for: 20m
        keep_firing_for: 10m
        labels: {severity: warning}
        annotations:
          summary: The history of Services cannot be written.
          description: Balancers and DNS are not affected. The controller's log gives the cause.
          runbook_url: https://github.com/spanlb/spanlb/blob/main/docs/runbooks.md#spanlbhistoryfailing
      - alert: SpanlbAccountNotReady
        expr: min by (account) (spanlb_account_ready) == 0
        for: 10m
        keep_firing_for: 5m
        labels: {severity: critical}
        annotations:
          summary: The CloudAccount {{ $labels.account }} does not work.
          description: Its balancers are left as they are. `kubectl get cloudaccounts -o wide` gives the cause.
          runbook_url: https://github.com/spanlb/spanlb/blob/main/docs/runbooks.md#spanlbaccountnotready
      - alert: SpanlbServicesNotReady
        expr: max(spanlb_services_not_ready) > 0
        for: 30m
        keep_firing_for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $value }} Services are not served in every region that they ask for."
          description: "`spanlb status -A` gives each cause and the next step."
          runbook_url: https://github.com/spanlb/spanlb/blob/main/docs/runbooks.md#spanlbservicesnotready
      - alert: SpanlbBalancersFailing
        expr: max by (provider) (spanlb_balancers_failing) > 0
        for: 15m
        keep_firing_for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $value }} balancers at {{ $labels.provider }} cannot be brought to their spec."
          description: "`spanlb status -A` gives the cloud's reason."
          runbook_url: https://github.com/spanlb/spanlb/blob/main/docs/runbooks.md#spanlbbalancersfailing
      - alert: SpanlbBalancersNotRetiring
        expr: max by (provider) (spanlb_balancers{phase=~"Draining|Deleting"}) > 0
        for: 2h
        keep_firing_for: 5m
        labels: {severity: warning}
        annotations:
          summary: Balancers at {{ $labels.provider }} have been on their way out for two hours, and are still billed.
          description: "`spanlb status -A` says what holds them, such as a DNS server or delete protection."
          runbook_url: https://github.com/spanlb/spanlb/blob/main/docs/runbooks.md#spanlbbalancersnotretiring
      - alert: SpanlbDrainForgotten
        expr: time() - min by (provider, region) (spanlb_drain_start_timestamp_seconds) > 12 * 3600
        keep_firing_for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.provider }} {{ $labels.region }} has been drained for {{ $value | humanizeDuration }}."
          description: Its balancers are billed and get no clients. `kubectl get regiondrains` shows why, and `spanlb undrain` ends it.
          runbook_url: https://github.com/spanlb/spanlb/blob/main/docs/runbooks.md#spanlbdrainforgotten
      - alert: SpanlbRegionsUnheld
        expr: max(spanlb_regions_unheld) > 0
        for: 30m
        keep_firing_for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $value }} regions have no running holder Pod, so nothing delays the removal of their last node."
          description: Look at the Pods in spanlb's namespace, and at the controller's log.
          runbook_url: https://github.com/spanlb/spanlb/blob/main/docs/runbooks.md#spanlbregionsunheld
      - alert: SpanlbOrphans
        expr: max by (account) (spanlb_orphans) > 0
        for: 1h
        keep_firing_for: 5m
        labels: {severity: warning}
        annotations:
          summary: The account {{ $labels.account }} pays for {{ $value }} balancers that no Service has.
          description: "`spanlb gc` lists them, and `spanlb gc --delete` deletes them."
          runbook_url: https://github.com/spanlb/spanlb/blob/main/docs/runbooks.md#spanlborphans
      - alert: SpanlbCloudErrors
        expr: |-
          sum by (account) (rate(spanlb_cloud_requests_total{code=~"5..|error"}[10m]))
            / sum by (account) (rate(spanlb_cloud_requests_total[10m])) > 0.25
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "{{ $value | humanizePercentage }} of the requests of the account {{ $labels.account }} fail."
          description: The cloud's API is down or cannot be reached. Balancers go on serving, but changes wait.
          runbook_url: https://github.com/spanlb/spanlb/blob/main/docs/runbooks.md#spanlbclouderrors
      - alert: SpanlbCloudThrottled
        expr: sum by (account) (rate(spanlb_cloud_errors_total{kind="throttled"}[10m])) > 0
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: The account {{ $labels.account }} keeps running out of requests.
          description: Changes are slow. Look for other tools that share its limit, or raise --resync.
          runbook_url: https://github.com/spanlb/spanlb/blob/main/docs/runbooks.md#spanlbcloudthrottled
      - alert: SpanlbRepeatedDrift
        expr: sum by (provider) (increase(spanlb_drift_repairs_total[1h])) > 10
        labels: {severity: warning}
        annotations:
          summary: Something keeps changing spanlb's balancers at {{ $labels.provider }}.
          description: "`spanlb doctor` looks for other controllers. The Services' events say what was put right."
          runbook_url: https://github.com/spanlb/spanlb/blob/main/docs/runbooks.md#spanlbrepeateddrift
  - name: spanlb-dns
    rules:
      - alert: SpanlbDNSFailing
        expr: |-
          sum by (instance) (rate(spanlb_dns_responses_total{rcode="SERVFAIL"}[5m]))
            / sum by (instance) (rate(spanlb_dns_responses_total[5m])) > 0.05
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: The DNS server {{ $labels.instance }} answers SERVFAIL.
          description: It has not reached the API server since it started, or for longer than --dns-expiry. If spanlb_dns_denials_limited_total rises, it is flooded with missing names instead.
          runbook_url: https://github.com/spanlb/spanlb/blob/main/docs/runbooks.md#spanlbdnsfailing
      # The time is 0 in a process that publishes no names.
      - alert: SpanlbDNSStale
        expr: time() - (spanlb_dns_last_contact_timestamp_seconds > 0) > 300
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} last heard from the API server {{ $value | humanizeDuration }} ago."
          description: It answers from what it last knew. Do not restart it, or it will know nothing.
          runbook_url: https://github.com/spanlb/spanlb/blob/main/docs/runbooks.md#spanlbdnsstale
      - alert: SpanlbDNSLoadFailing
        expr: max by (instance, source) (spanlb_dns_load_failing) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: The DNS server {{ $labels.instance }} cannot load its {{ $labels.source }}.
          description: It keeps the last good copy, if it had one, and its log gives the cause. Do not restart it, since a bad file stops it from starting.
          runbook_url: https://github.com/spanlb/spanlb/blob/main/docs/runbooks.md#spanlbdnsloadfailing
      - alert: SpanlbAddressesDown
        expr: max(spanlb_dns_addresses_down) > 0
        for: 15m
        keep_firing_for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $value }} published addresses fail their probes."
          description: They are left out of DNS while another region is healthy. `spanlb status -A` shows target health.
          runbook_url: https://github.com/spanlb/spanlb/blob/main/docs/runbooks.md#spanlbaddressesdown
      - alert: SpanlbDNSEndpointsFailing
        expr: sum(rate(spanlb_dns_endpoint_writes_total{result="failure"}[10m])) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: DNSEndpoints cannot be written, so external-dns keeps old addresses.
          description: The Services' conditions give the cause.
          runbook_url: https://github.com/spanlb/spanlb/blob/main/docs/runbooks.md#spanlbdnsendpointsfailing
