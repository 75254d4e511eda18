apiVersion: spanlb.dev/v1alpha1
kind: ServiceHistory
metadata: {name: web, namespace: shop}
entries:
  - time: "2027-01-31T22:00:00.000001Z"
    event: Unhealthy
    region: hetzner/nbg1
    generation: 1
    addresses: [192.0.2.1]
    reason: the cloud reports no healthy target
    answer: left
    repeats: 2
dropped: 3
last:
  time: "2027-01-31T22:00:00.000001Z"
  health: down
  gone: true
  balancers:
    - name: web.hetzner.nbg1
      region: hetzner/nbg1
      generation: 1
      phase: Published
      reason: the region has eligible nodes
      addresses: [192.0.2.1]
      health: targets
      id: "4711"
      failsProbes: true
      answered: true
      drain: its last node is leaving
      failure: {reason: CloudError, message: the API is down}
