# Values for Traefik's chart: one balancer a region, for any number of sites.
#
#   helm install traefik traefik/traefik -n ingress --create-namespace -f traefik-values.yaml
#
# For PROXY protocol, remove each "#PROXY " marker. See docs/recipes.md.
service:
  annotations:
    # Each Ingress then shows the stable name as its address.
    spanlb.dev/hostname-only: "true"
    spanlb.dev/bridge: "true"
    #PROXY spanlb.dev/proxy-protocol: "*"
    #PROXY # Otherwise an NLB connects from the client's address, which is not trusted below.
    #PROXY service.beta.kubernetes.io/aws-load-balancer-target-group-attributes: preserve_client_ip.enabled=false
  spec:
    loadBalancerClass: spanlb.dev/global
    externalTrafficPolicy: Local

deployment:
  # At least one for each region.
  replicas: 4
  podLabels:
    spanlb.dev/readiness-gate: enabled
  lifecycle:
    preStop:
      sleep: {seconds: 20}

topologySpreadConstraints:
  - topologyKey: topology.kubernetes.io/region
    maxSkew: 1
    whenUnsatisfiable: DoNotSchedule
    # Otherwise a dead region keeps new Pods from starting in the others.
    nodeTaintsPolicy: Honor
    matchLabelKeys: [pod-template-hash]
    labelSelector:
      matchLabels: {app.kubernetes.io/name: traefik}

#PROXY ports:
#PROXY   web:
#PROXY     proxyProtocol:
#PROXY       # Narrow these to where the balancers connect from, and the nodes, for the bridge.
#PROXY       trustedIPs: &trusted [10.0.0.0/8, 172.16.0.0/12, 192.168.0.0/16]
#PROXY   websecure:
#PROXY     proxyProtocol:
#PROXY       trustedIPs: *trusted
