# A Gateway for Istio, which makes the Service and Deployment public-istio.
# For PROXY protocol, remove each "#PROXY " marker. See docs/recipes.md.
apiVersion: v1
kind: Namespace
metadata: {name: istio-ingress}
---
# Istio lays these patches over the objects that it makes.
apiVersion: v1
kind: ConfigMap
metadata: {name: public, namespace: istio-ingress}
data:
  service: |
    metadata:
      annotations:
        spanlb.dev/hostname-only: "true"
        spanlb.dev/bridge: "true"
        #PROXY spanlb.dev/proxy-protocol: "*"
    spec:
      loadBalancerClass: spanlb.dev/global
      externalTrafficPolicy: Local
      ports:
        # Istio's status port would be public, and the one that the DNS servers probe.
        - {port: 15021, $patch: delete}
  deployment: |
    spec:
      # At least one for each region.
      replicas: 4
      strategy:
        rollingUpdate: {maxUnavailable: 0}
      template:
        metadata:
          labels:
            spanlb.dev/readiness-gate: enabled
          #PROXY annotations:
          #PROXY   proxy.istio.io/config: '{"gatewayTopology": {"proxyProtocol": {}}}'
        spec:
          containers:
            - name: istio-proxy
              lifecycle:
                preStop:
                  sleep: {seconds: 20}
          topologySpreadConstraints:
            - topologyKey: topology.kubernetes.io/region
              maxSkew: 1
              whenUnsatisfiable: DoNotSchedule
              nodeTaintsPolicy: Honor
              matchLabelKeys: [pod-template-hash]
              labelSelector:
                matchLabels: {gateway.networking.k8s.io/gateway-name: public}
---
apiVersion: gateway.networking.k8s.io/v1
kind: Gateway
metadata: {name: public, namespace: istio-ingress}
spec:
  gatewayClassName: istio
  infrastructure:
    parametersRef: {group: "", kind: ConfigMap, name: public}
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
