# A Prometheus rule file. The chart's PrometheusRule is made from it.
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
      - alert: SpanlbAccountNotReady
        expr: min by (account) (spanlb_account_ready) == 0
        for: 10m
        labels: {severity: critical}
        annotations:
          summary: The CloudAccount {{ $labels.account }} does not work.
          description: Its balancers are left as they are. `kubectl get cloudaccounts -o wide` gives the cause.
      - alert: SpanlbServicesNotReady
        expr: max(spanlb_services_not_ready) > 0
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: "{{ $value }} Services are not served in every region that they ask for."
          description: "`spanlb status -A` gives each cause and the next step."
      - alert: SpanlbBalancersFailing
        expr: max by (provider) (spanlb_balancers_failing) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "{{ $value }} balancers at {{ $labels.provider }} cannot be brought to their spec."
          description: "`spanlb status -A` gives the cloud's reason."
      - alert: SpanlbBalancersNotRetiring
        expr: max by (provider) (spanlb_balancers{phase=~"Draining|Deleting"}) > 0
        for: 2h
        labels: {severity: warning}
        annotations:
          summary: Balancers at {{ $labels.provider }} have been on their way out for two hours, and are still billed.
          description: "`spanlb status -A` says what holds them, such as a DNS server or delete protection."
      - alert: SpanlbDrainForgotten
        expr: time() - min by (provider, region) (spanlb_drain_start_timestamp_seconds) > 12 * 3600
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.provider }} {{ $labels.region }} has been drained for {{ $value | humanizeDuration }}."
          description: Its balancers are billed and get no clients. `kubectl get regiondrains` shows why, and `spanlb undrain` ends it.
      - alert: SpanlbRegionsUnheld
        expr: max(spanlb_regions_unheld) > 0
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: "{{ $value }} regions have no running holder Pod, so nothing delays the removal of their last node."
          description: Look at the Pods in spanlb's namespace, and at the controller's log.
      - alert: SpanlbOrphans
        expr: max by (account) (spanlb_orphans) > 0
        for: 1h
        labels: {severity: warning}
        annotations:
          summary: The account {{ $labels.account }} pays for {{ $value }} balancers that no Service has.
          description: "`spanlb gc` lists them, and `spanlb gc --delete` deletes them."
      - alert: SpanlbCloudErrors
        expr: |-
          sum by (account) (rate(spanlb_cloud_requests_total{code=~"5..|error"}[10m]))
            / sum by (account) (rate(spanlb_cloud_requests_total[10m])) > 0.25
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "{{ $value | humanizePercentage }} of the requests of the account {{ $labels.account }} fail."
          description: The cloud's API is down or cannot be reached. Balancers go on serving, but changes wait.
      - alert: SpanlbCloudThrottled
        expr: sum by (account) (rate(spanlb_cloud_errors_total{kind="throttled"}[10m])) > 0
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: The account {{ $labels.account }} keeps running out of requests.
          description: Changes are slow. Look for other tools that share its limit, or raise --resync.
      - alert: SpanlbRepeatedDrift
        expr: sum by (provider) (increase(spanlb_drift_repairs_total[1h])) > 10
        labels: {severity: warning}
        annotations:
          summary: Something keeps changing spanlb's balancers at {{ $labels.provider }}.
          description: "`spanlb doctor` looks for other controllers. The Services' events say what was put right."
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
      # The time is 0 in a process that publishes no names.
      - alert: SpanlbDNSStale
        expr: time() - (spanlb_dns_last_contact_timestamp_seconds > 0) > 300
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} last heard from the API server {{ $value | humanizeDuration }} ago."
          description: It answers from what it last knew. Do not restart it, or it will know nothing.
      - alert: SpanlbDNSLoadFailing
        expr: max by (instance, source) (spanlb_dns_load_failing) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: The DNS server {{ $labels.instance }} cannot load its {{ $labels.source }}.
          description: It keeps the last good copy, if it had one, and its log gives the cause. Do not restart it, since a bad file stops it from starting.
      - alert: SpanlbAddressesDown
        expr: max(spanlb_dns_addresses_down) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "{{ $value }} published addresses fail their probes."
          description: They are left out of DNS while another region is healthy. `spanlb status -A` shows target health.
      - alert: SpanlbDNSEndpointsFailing
        expr: sum(rate(spanlb_dns_endpoint_writes_total{result="failure"}[10m])) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: DNSEndpoints cannot be written, so external-dns keeps old addresses.
          description: The Services' conditions give the cause.
