# Two issuers, for names that are CNAMEs to a stable name. See docs/recipes.md.
apiVersion: cert-manager.io/v1
kind: ClusterIssuer
metadata: {name: http01}
spec:
  acme:
    server: https://acme-v02.api.letsencrypt.org/directory
    privateKeySecretRef: {name: http01-account}
    solvers:
      # For a Gateway, turn on cert-manager's Gateway API support, and use:
      #   gatewayHTTPRoute:
      #     parentRefs: [{name: public, namespace: istio-ingress, sectionName: http}]
      - http01:
          ingress: {ingressClassName: traefik}
---
apiVersion: cert-manager.io/v1
kind: ClusterIssuer
metadata: {name: dns01}
spec:
  acme:
    server: https://acme-v02.api.letsencrypt.org/directory
    privateKeySecretRef: {name: dns01-account}
    solvers:
      - dns01:
          # With Follow, a wildcard CNAME would lead the challenge into spanlb's zone.
          cnameStrategy: None
          # Whoever hosts your own zone. The Secret is in cert-manager's namespace.
          cloudflare:
            apiTokenSecretRef: {name: cloudflare, key: token}
