# A Kustomization that waits for its balancers, for Flux 2.5 or later. Copy
# healthCheckExprs, wait and timeout into yours. See docs/recipes.md.
apiVersion: kustomize.toolkit.fluxcd.io/v1
kind: Kustomization
metadata: {name: apps, namespace: flux-system}
spec:
  sourceRef: {kind: GitRepository, name: flux-system}
  path: ./apps
  interval: 10m
  prune: true
  wait: true
  # An NLB takes minutes.
  timeout: 10m
  healthCheckExprs:
    - apiVersion: v1
      kind: Service
      failed: >-
        status.?conditions.orValue([]).exists(c, c.type == 'spanlb.dev/Ready' && c.status == 'False' &&
        !(c.reason in ['Provisioning', 'Working', 'Deleting', 'Throttled', 'EditsWaiting',
        'NoHealthyTargets', 'NoEndpoints', 'CloudError', 'CertificateUnavailable']))
      # Without the condition, a Service of spanlb's class waits for it, and any other passes.
      current: >-
        status.?conditions.orValue([]).exists(c, c.type == 'spanlb.dev/Ready')
        ? status.conditions.exists(c, c.type == 'spanlb.dev/Ready' && c.status == 'True')
        : spec.?loadBalancerClass.orValue('') != 'spanlb.dev/global'
