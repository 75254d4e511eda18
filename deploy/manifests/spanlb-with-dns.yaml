# Generated from deploy/chart by `make manifests`. See docs/install.md.
---
# Source: spanlb/templates/controller.yaml
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: spanlb
  namespace: "spanlb-system"
  labels:
    app.kubernetes.io/name: spanlb
    app.kubernetes.io/component: controller
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels:
      app.kubernetes.io/name: spanlb
      app.kubernetes.io/component: controller
---
# Source: spanlb/templates/dns.yaml
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: spanlb-dns
  namespace: "spanlb-system"
  labels:
    app.kubernetes.io/name: spanlb
    app.kubernetes.io/component: dns
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels:
      app.kubernetes.io/name: spanlb
      app.kubernetes.io/component: dns
---
# Source: spanlb/templates/dns.yaml
apiVersion: v1
kind: ServiceAccount
metadata:
  name: spanlb-dns
  namespace: "spanlb-system"
  labels:
    app.kubernetes.io/name: spanlb
    app.kubernetes.io/component: dns
---
# Source: spanlb/templates/rbac.yaml
apiVersion: v1
kind: ServiceAccount
metadata:
  name: spanlb
  namespace: "spanlb-system"
  labels:
    app.kubernetes.io/name: spanlb
    app.kubernetes.io/component: controller
---
# Source: spanlb/templates/dns.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: spanlb-dns
  labels:
    app.kubernetes.io/name: spanlb
    app.kubernetes.io/component: dns
rules:
  - apiGroups: [spanlb.dev]
    resources: [regionalbalancers]
    verbs: [get, list, watch]
---
# Source: spanlb/templates/rbac.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: spanlb
  labels:
    app.kubernetes.io/name: spanlb
    app.kubernetes.io/component: controller
rules:
  - apiGroups: [""]
    resources: [nodes]
    verbs: [list, watch]
  - apiGroups: [discovery.k8s.io]
    resources: [endpointslices]
    verbs: [list, watch]
  # A BalancerPolicy selects them by label, and kube-system's UID tells this cluster from a restored copy.
  - apiGroups: [""]
    resources: [namespaces]
    verbs: [get, list, watch]
  - apiGroups: [""]
    resources: [services]
    verbs: [get, list, watch, patch]
  - apiGroups: [""]
    resources: [services/status]
    verbs: [patch]
  - apiGroups: [spanlb.dev]
    resources: [regionalbalancers]
    verbs: [get, list, watch, create, update, patch, delete]
  - apiGroups: [spanlb.dev]
    resources: [cloudaccounts]
    verbs: [get, list, watch, patch]
  - apiGroups: [spanlb.dev]
    resources: [regiondrains, balancerpolicies]
    verbs: [list, watch]
  - apiGroups: [spanlb.dev]
    resources: [servicehistories]
    verbs: [get, list, create, update, delete]
  - apiGroups: [spanlb.dev]
    resources: [regionalbalancers/status, cloudaccounts/status]
    verbs: [patch]
  - apiGroups: [events.k8s.io]
    resources: [events]
    verbs: [create, patch]
  # The bridge's companion Services.
  - apiGroups: [""]
    resources: [services]
    verbs: [create, delete]
---
# Source: spanlb/templates/rbac.yaml
# Whoever may view a namespace sees its balancers and their history.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: spanlb-view
  labels:
    app.kubernetes.io/name: spanlb
    app.kubernetes.io/component: controller
    rbac.authorization.k8s.io/aggregate-to-view: "true"
rules:
  - apiGroups: [spanlb.dev]
    resources: [regionalbalancers, servicehistories]
    verbs: [get, list, watch]

---
# Source: spanlb/templates/dns.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: spanlb-dns
  labels:
    app.kubernetes.io/name: spanlb
    app.kubernetes.io/component: dns
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: spanlb-dns
subjects:
  - kind: ServiceAccount
    name: spanlb-dns
    namespace: "spanlb-system"
---
# Source: spanlb/templates/rbac.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: spanlb
  labels:
    app.kubernetes.io/name: spanlb
    app.kubernetes.io/component: controller
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: spanlb
subjects:
  - kind: ServiceAccount
    name: spanlb
    namespace: "spanlb-system"
---
# Source: spanlb/templates/rbac.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: spanlb
  namespace: "spanlb-system"
  labels:
    app.kubernetes.io/name: spanlb
    app.kubernetes.io/component: controller
rules:
  # The accounts' credentials.
  - apiGroups: [""]
    resources: [secrets]
    verbs: [list, watch]
  # The record of the flags, for the command line and the next start.
  - apiGroups: [""]
    resources: [configmaps]
    resourceNames: [spanlb-config]
    verbs: [get, create, patch]
  # Leader election. RBAC cannot limit a plain create by name.
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    verbs: [create]
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    resourceNames: [spanlb]
    verbs: [get, update]
  - apiGroups: [""]
    resources: [events]
    verbs: [create, patch]
---
# Source: spanlb/templates/rbac.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: spanlb
  namespace: "spanlb-system"
  labels:
    app.kubernetes.io/name: spanlb
    app.kubernetes.io/component: controller
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: spanlb
subjects:
  - kind: ServiceAccount
    name: spanlb
    namespace: "spanlb-system"
---
# Source: spanlb/templates/controller.yaml
apiVersion: v1
kind: Service
metadata:
  name: spanlb-metrics
  namespace: "spanlb-system"
  labels:
    app.kubernetes.io/name: spanlb
    app.kubernetes.io/component: controller
spec:
  clusterIP: None
  selector:
    app.kubernetes.io/name: spanlb
    app.kubernetes.io/component: controller
  ports:
    - {name: metrics, port: 8080, targetPort: metrics}

---
# Source: spanlb/templates/dns.yaml
apiVersion: v1
kind: Service
metadata:
  name: spanlb-dns
  namespace: "spanlb-system"
  labels:
    app.kubernetes.io/name: spanlb
    app.kubernetes.io/component: dns
spec:
  type: ClusterIP
  selector:
    app.kubernetes.io/name: spanlb
    app.kubernetes.io/component: dns
  ports:
    - {name: dns-udp, protocol: UDP, port: 53, targetPort: 5353}
    - {name: dns-tcp, protocol: TCP, port: 53, targetPort: 5353}
---
# Source: spanlb/templates/dns.yaml
# Its name gives every replica's address, for the controller to ask before a
# balancer drains.
apiVersion: v1
kind: Service
metadata:
  name: spanlb-dns-replicas
  namespace: "spanlb-system"
  labels:
    app.kubernetes.io/name: spanlb
    app.kubernetes.io/component: dns
spec:
  clusterIP: None
  selector:
    app.kubernetes.io/name: spanlb
    app.kubernetes.io/component: dns
  ports:
    - {name: dns-udp, protocol: UDP, port: 5353}
    - {name: dns-tcp, protocol: TCP, port: 5353}
    - {name: metrics, port: 8080, targetPort: metrics}

---
# Source: spanlb/templates/controller.yaml
apiVersion: apps/v1
kind: Deployment
metadata:
  name: spanlb
  namespace: "spanlb-system"
  labels:
    app.kubernetes.io/name: spanlb
    app.kubernetes.io/component: controller
spec:
  replicas: 2
  selector:
    matchLabels:
      app.kubernetes.io/name: spanlb
      app.kubernetes.io/component: controller
  template:
    metadata:
      labels:
        app.kubernetes.io/component: controller
        app.kubernetes.io/name: spanlb
    spec:
      serviceAccountName: spanlb
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 65532
        runAsGroup: 65532
        seccompProfile:
          type: RuntimeDefault
      nodeSelector:
        kubernetes.io/os: linux
      topologySpreadConstraints:
        - topologyKey: topology.kubernetes.io/region
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          matchLabelKeys: [pod-template-hash]
          labelSelector:
            matchLabels:
              app.kubernetes.io/name: spanlb
              app.kubernetes.io/component: controller
        - topologyKey: kubernetes.io/hostname
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          matchLabelKeys: [pod-template-hash]
          labelSelector:
            matchLabels:
              app.kubernetes.io/name: spanlb
              app.kubernetes.io/component: controller
      containers:
        - name: spanlb
          args:
            - run
            - "--cluster-id=YOUR_CLUSTER_ID"
            - "--control-plane-region=YOUR_REGION"
            - "--health-listen=:8081"
            - "--log-level=info"
            - "--metrics-listen=:8080"
            - "--namespace=spanlb-system"
            - "--zone=YOUR_ZONE"
            - "--default-exposure=public"
            - "--dns-check-servers=spanlb-dns-replicas.spanlb-system.svc:5353"
            - "--drain-margin=15s"
            - "--linger=2m"
            - "--max-balancers-per-service=32"
          ports:
            - {name: metrics, containerPort: 8080}
            - {name: health, containerPort: 8081}
          image: "YOUR_IMAGE:YOUR_TAG"
          imagePullPolicy: IfNotPresent
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities:
              drop: [ALL]
          terminationMessagePolicy: FallbackToLogsOnError
          startupProbe:
            httpGet: {path: /healthz, port: health}
            periodSeconds: 2
            timeoutSeconds: 5
            failureThreshold: 150
          livenessProbe:
            httpGet: {path: /healthz, port: health}
            timeoutSeconds: 5
            failureThreshold: 6
          readinessProbe:
            httpGet: {path: /readyz, port: health}
            periodSeconds: 5
            timeoutSeconds: 5
          resources:
            requests:
              cpu: 50m
              memory: 128Mi
---
# Source: spanlb/templates/dns.yaml
apiVersion: apps/v1
kind: Deployment
metadata:
  name: spanlb-dns
  namespace: "spanlb-system"
  labels:
    app.kubernetes.io/name: spanlb
    app.kubernetes.io/component: dns
spec:
  replicas: 2
  selector:
    matchLabels:
      app.kubernetes.io/name: spanlb
      app.kubernetes.io/component: dns
  template:
    metadata:
      labels:
        app.kubernetes.io/component: dns
        app.kubernetes.io/name: spanlb
    spec:
      serviceAccountName: spanlb-dns
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 65532
        runAsGroup: 65532
        seccompProfile:
          type: RuntimeDefault
      nodeSelector:
        kubernetes.io/os: linux
      topologySpreadConstraints:
        - topologyKey: topology.kubernetes.io/region
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          matchLabelKeys: [pod-template-hash]
          labelSelector:
            matchLabels:
              app.kubernetes.io/name: spanlb
              app.kubernetes.io/component: dns
        - topologyKey: kubernetes.io/hostname
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          matchLabelKeys: [pod-template-hash]
          labelSelector:
            matchLabels:
              app.kubernetes.io/name: spanlb
              app.kubernetes.io/component: dns
      containers:
        - name: spanlb
          args:
            - dns
            - "--cluster-id=YOUR_CLUSTER_ID"
            - "--control-plane-region=YOUR_REGION"
            - "--health-listen=:8081"
            - "--log-level=info"
            - "--metrics-listen=:8080"
            - "--namespace=spanlb-system"
            - "--zone=YOUR_ZONE"
            - "--dns-listen=:5353"
            - "--dns-nameservers=YOUR_NAMESERVERS"
            - "--dns-probe-ranges=public"
            - "--shutdown-delay=18s"
          ports:
            - {name: dns-udp, protocol: UDP, containerPort: 5353}
            - {name: dns-tcp, protocol: TCP, containerPort: 5353}
            - {name: metrics, containerPort: 8080}
            - {name: health, containerPort: 8081}
          image: "YOUR_IMAGE:YOUR_TAG"
          imagePullPolicy: IfNotPresent
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities:
              drop: [ALL]
          terminationMessagePolicy: FallbackToLogsOnError
          startupProbe:
            httpGet: {path: /healthz, port: health}
            periodSeconds: 2
            timeoutSeconds: 5
            failureThreshold: 150
          livenessProbe:
            httpGet: {path: /healthz, port: health}
            timeoutSeconds: 5
            failureThreshold: 6
          readinessProbe:
            httpGet: {path: /readyz, port: health}
            periodSeconds: 5
            timeoutSeconds: 5
          resources:
            requests:
              cpu: 50m
              memory: 64Mi
          lifecycle:
            preStop:
              sleep: {seconds: 5}
---
# Source: spanlb/templates/policy-balancers.yaml
# A RegionalBalancer is an order to a cloud, made with spanlb's credentials. A ServiceHistory is the record of them.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: spanlb-balancers
  labels:
    app.kubernetes.io/name: spanlb
    app.kubernetes.io/component: policy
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
          'system:serviceaccount:spanlb-system:spanlb',
          'system:serviceaccount:kube-system:generic-garbage-collector',
          'system:serviceaccount:kube-system:namespace-controller',
          'system:kube-controller-manager'
        ] || authorizer.group('spanlb.dev').resource('regionalbalancers').check('override').allowed()
      reason: Forbidden
      message: only spanlb writes RegionalBalancers and ServiceHistories; change or delete the Service instead
---
# Source: spanlb/templates/policy-children.yaml
# A MetalLB child's ownership tags are labels, in a namespace that a tenant can write.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: spanlb-children
  labels:
    app.kubernetes.io/name: spanlb
    app.kubernetes.io/component: policy
spec:
  failurePolicy: Fail
  matchConstraints:
    objectSelector:
      matchExpressions: [{key: spanlb-uid, operator: Exists}]
    resourceRules:
      - apiGroups: [""]
        apiVersions: [v1]
        resources: [services, services/status]
        operations: [CREATE, UPDATE]
  variables:
    - name: before
      expression: "oldObject == null ? {} : oldObject.metadata.?labels.orValue({})"
    - name: after
      expression: object.metadata.?labels.orValue({})
  validations:
    - expression: >-
        variables.after.all(key, !key.startsWith('spanlb-') || key in variables.before && variables.before[key] == variables.after[key]) ||
        request.userInfo.username == 'system:serviceaccount:spanlb-system:spanlb' ||
        authorizer.group('spanlb.dev').resource('regionalbalancers').check('override').allowed()
      reason: Forbidden
      message: only spanlb sets a Service's labels that begin with spanlb-; leave them out
---
# Source: spanlb/templates/policy-children.yaml
# MetalLB gives the free ports of a shared address to any Service with its sharing key, which the members can read.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: spanlb-shared-addresses
  labels:
    app.kubernetes.io/name: spanlb
    app.kubernetes.io/component: policy
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
      - apiGroups: [""]
        apiVersions: [v1]
        resources: [services, services/status]
        operations: [CREATE, UPDATE]
  matchConditions:
    - name: sharing-key
      expression: >-
        [object, oldObject].exists(svc, svc != null &&
        ['metallb.io/allow-shared-ip', 'metallb.universe.tf/allow-shared-ip'].exists(key,
        svc.metadata.?annotations[?key].orValue('').startsWith('spanlb-')))
  validations:
    - expression: >-
        oldObject != null && object.spec == oldObject.spec &&
        ['metallb.io/allow-shared-ip', 'metallb.universe.tf/allow-shared-ip', 'metallb.io/loadBalancerIPs', 'metallb.io/address-pool'].all(key,
        object.metadata.?annotations[?key] == oldObject.metadata.?annotations[?key]) ||
        request.userInfo.username == 'system:serviceaccount:spanlb-system:spanlb' ||
        authorizer.group('spanlb.dev').resource('regionalbalancers').check('override').allowed()
      reason: Forbidden
      message: only spanlb writes a Service whose allow-shared-ip begins with spanlb-; join the group with spanlb.dev/share
---
# Source: spanlb/templates/policy-balancers.yaml
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: spanlb-balancers
  labels:
    app.kubernetes.io/name: spanlb
    app.kubernetes.io/component: policy
spec:
  policyName: spanlb-balancers
  validationActions: [Deny]

---
# Source: spanlb/templates/policy-children.yaml
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: spanlb-children
  labels:
    app.kubernetes.io/name: spanlb
    app.kubernetes.io/component: policy
spec:
  policyName: spanlb-children
  validationActions: [Deny]
---
# Source: spanlb/templates/policy-children.yaml
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: spanlb-shared-addresses
  labels:
    app.kubernetes.io/name: spanlb
    app.kubernetes.io/component: policy
spec:
  policyName: spanlb-shared-addresses
  validationActions: [Deny]
