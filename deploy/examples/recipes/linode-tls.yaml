# NodeBalancers that terminate TLS with a certificate that cert-manager renews.
# It needs cert-manager.yaml, and Pods labelled app: shop that serve HTTP on 8080.
apiVersion: cert-manager.io/v1
kind: Certificate
metadata: {name: shop}
spec:
  secretName: shop-tls
  dnsNames: [shop.example.com]
  # Not HTTP-01, which needs the balancer that waits for this Secret.
  issuerRef: {kind: ClusterIssuer, name: dns01}
---
apiVersion: v1
kind: Service
metadata:
  name: shop
  annotations:
    service.beta.kubernetes.io/linode-loadbalancer-port-443: |
      {"protocol": "https", "tls-secret-name": "shop-tls"}
    # Any other cloud would be refused until it had a certificate of its own.
    spanlb.dev/regions: linode
spec:
  type: LoadBalancer
  loadBalancerClass: spanlb.dev/global
  selector: {app: shop}
  ports:
    - {port: 443, targetPort: 8080}
