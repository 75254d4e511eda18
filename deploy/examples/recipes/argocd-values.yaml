# Values for Argo CD's chart. Without the chart, put the same key in the data
# of the ConfigMap argocd-cm. See docs/recipes.md.
configs:
  cm:
    resource.customizations.health.Service: |
      local temporary = {
        Provisioning = true, Working = true, Deleting = true, Throttled = true, EditsWaiting = true,
        NoHealthyTargets = true, NoEndpoints = true, CloudError = true, CertificateUnavailable = true,
      }
      local status = obj.status or {}
      for _, c in ipairs(status.conditions or {}) do
        if c.type == "spanlb.dev/Ready" then
          if c.status == "True" then
            return {status = "Healthy", message = c.message}
          end
          return {status = temporary[c.reason] and "Progressing" or "Degraded", message = c.message}
        end
      end

      -- Not spanlb's, or not yet. A script cannot fall back on Argo CD's own
      -- rule, so this is the same one: a LoadBalancer needs an address.
      local addresses = (status.loadBalancer or {}).ingress or {}
      if obj.spec.type == "LoadBalancer" and #addresses == 0 then
        return {status = "Progressing"}
      end
      return {status = "Healthy"}
