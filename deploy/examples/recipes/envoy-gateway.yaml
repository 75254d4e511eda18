# A Gateway for Envoy Gateway 1.9 or later, installed in envoy-gateway-system.
# For PROXY protocol, remove each "#PROXY " marker. See docs/recipes.md.
#
# This comes before the Gateway, so that the Service has its class from the start.
apiVersion: gateway.envoyproxy.io/v1alpha1
kind: EnvoyProxy
metadata: {name: public, namespace: envoy-gateway-system}
spec:
  shutdown:
    # These stand in for a preStop sleep. Without the delay, a terminating Pod
    # fails its readiness probe within 5 s, and kube-proxy stops using it.
    healthCheckFailureDelay: 20s
    minDrainDuration: 20s
  provider:
    type: Kubernetes
    kubernetes:
      envoyService:
        # The first label of the stable name. The default ends in a hash.
        name: public
        loadBalancerClass: spanlb.dev/global
        externalTrafficPolicy: Local
        annotations:
          spanlb.dev/hostname-only: "true"
          spanlb.dev/bridge: "true"
          #PROXY spanlb.dev/proxy-protocol: "*"
      envoyDeployment:
        # At least one for each region.
        replicas: 4
        strategy:
          rollingUpdate: {maxUnavailable: 0}
        pod:
          labels:
            spanlb.dev/readiness-gate: enabled
          topologySpreadConstraints:
            - topologyKey: topology.kubernetes.io/region
              maxSkew: 1
              whenUnsatisfiable: DoNotSchedule
              nodeTaintsPolicy: Honor
              matchLabelKeys: [pod-template-hash]
              labelSelector:
                matchLabels: {gateway.envoyproxy.io/owning-gateway-name: public}
---
apiVersion: gateway.networking.k8s.io/v1
kind: GatewayClass
metadata: {name: envoy}
spec:
  controllerName: gateway.envoyproxy.io/gatewayclass-controller
---
apiVersion: gateway.networking.k8s.io/v1
kind: Gateway
metadata: {name: public, namespace: envoy-gateway-system}
spec:
  gatewayClassName: envoy
  infrastructure:
    parametersRef: {group: gateway.envoyproxy.io, kind: EnvoyProxy, name: public}
  listeners:
    - name: http
      protocol: HTTP
      port: 80
      allowedRoutes:
        namespaces: {from: All}
    - name: https
      protocol: HTTPS
      port: 443
      tls:
        certificateRefs: [{name: public-tls}]
      allowedRoutes:
        namespaces: {from: All}
#PROXY ---
#PROXY apiVersion: gateway.envoyproxy.io/v1alpha1
#PROXY kind: ClientTrafficPolicy
#PROXY metadata: {name: public, namespace: envoy-gateway-system}
#PROXY spec:
#PROXY   targetRefs: [{group: gateway.networking.k8s.io, kind: Gateway, name: public}]
#PROXY   proxyProtocol: {optional: false}
