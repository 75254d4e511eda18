{{- if .Values.policies.protectBalancers -}}
# A RegionalBalancer is an order to a cloud, made with spanlb's credentials. A ServiceHistory is the record of them.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: spanlb-balancers
  labels:
    {{- include "spanlb.labels" "policy" | nindent 4 }}
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
      - apiGroups: [spanlb.dev]
        apiVersions: ["*"]
        resources: [regionalbalancers, regionalbalancers/status, servicehistories]
        operations: [CREATE, UPDATE, DELETE]
  validations:
    # The verb is checked for the whole cluster, so that no Role can grant it.
    - expression: >-
        request.userInfo.username in [
          '{{ include "spanlb.user" . }}',
          'system:serviceaccount:kube-system:generic-garbage-collector',
          'system:serviceaccount:kube-system:namespace-controller',
          'system:kube-controller-manager'
        ] || authorizer.group('spanlb.dev').resource('regionalbalancers').check('override').allowed()
      reason: Forbidden
      message: only spanlb writes RegionalBalancers and ServiceHistories; change or delete the Service instead
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: spanlb-balancers
  labels:
    {{- include "spanlb.labels" "policy" | nindent 4 }}
spec:
  policyName: spanlb-balancers
  validationActions: [Deny]
{{- end }}
