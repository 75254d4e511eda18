---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  annotations:
    controller-gen.kubebuilder.io/version: v0.22.0
  name: servicehistories.spanlb.dev
spec:
  group: spanlb.dev
  names:
    categories:
    - spanlb
    kind: ServiceHistory
    listKind: ServiceHistoryList
    plural: servicehistories
    singular: servicehistory
  scope: Namespaced
  versions:
  - additionalPrinterColumns:
    - jsonPath: .last.health
      name: Health
      type: string
    - jsonPath: .last.gone
      name: Gone
      type: boolean
    - jsonPath: .last.time
      name: Changed
      type: date
    name: v1alpha1
    schema:
      openAPIV3Schema:
        description: |-
          ServiceHistory is what happened to the balancers of the Service with the same name. It has no
          owner, so that it outlives the Service. Only spanlb writes it, and no decision depends on it.
        properties:
          apiVersion:
            description: |-
              APIVersion defines the versioned schema of this representation of an object.
              Servers should convert recognized schemas to the latest internal value, and
              may reject unrecognized values.
              More info: https://git.k8s.io/community/contributors/devel/sig-architecture/api-conventions.md#resources
            type: string
          dropped:
            description: Dropped counts the entries that were removed to make room.
            format: int32
            type: integer
          entries:
            description: Entries are in the order in which they happened.
            items:
              description: HistoryEntry is one thing that happened.
              properties:
                addresses:
                  items:
                    type: string
                  type: array
                  x-kubernetes-list-type: atomic
                answer:
                  description: Answer is "left" or "rejoined" if a published balancer's
                    place in the DNS answer changed.
                  type: string
                event:
                  description: Event is a word such as Published. Later releases may
                    add more.
                  type: string
                generation:
                  format: int32
                  type: integer
                reason:
                  type: string
                region:
                  description: Region is provider/region, or empty for the whole Service.
                  type: string
                repeats:
                  description: Repeats counts the same events in the region before
                    this one, with under an hour between them.
                  format: int32
                  type: integer
                time:
                  format: date-time
                  type: string
              required:
              - event
              - time
              type: object
            type: array
            x-kubernetes-list-type: atomic
          kind:
            description: |-
              Kind is a string value representing the REST resource this object represents.
              Servers may infer this from the endpoint the client submits requests to.
              Cannot be updated.
              In CamelCase.
              More info: https://git.k8s.io/community/contributors/devel/sig-architecture/api-conventions.md#types-kinds
            type: string
          last:
            description: Last is the state that the entries lead up to. A new leader
              goes on from it.
            properties:
              balancers:
                items:
                  description: HistoryBalancer is what a ServiceHistory follows of
                    a RegionalBalancer.
                  properties:
                    addresses:
                      items:
                        type: string
                      type: array
                      x-kubernetes-list-type: atomic
                    answered:
                      description: Answered is whether the DNS answer holds the balancer.
                        It does not change while no region is healthy.
                      type: boolean
                    drain:
                      description: Drain says why the region is drained.
                      type: string
                    failsProbes:
                      description: FailsProbes is true if it fails the controller's
                        probes, whatever else is wrong.
                      type: boolean
                    failure:
                      description: Failure is the error that keeps the cloud balancer
                        from matching its spec.
                      properties:
                        message:
                          type: string
                        reason:
                          type: string
                      required:
                      - message
                      - reason
                      type: object
                    generation:
                      format: int32
                      type: integer
                    health:
                      description: |-
                        Health is "healthy", "starting", or what is wrong: "targets", "backends" or "probes".
                        It is empty unless the balancer is published.
                      type: string
                    id:
                      description: ID is the cloud's id of the balancer.
                      type: string
                    name:
                      type: string
                    phase:
                      description: Phase is a balancer's place in its life cycle.
                      enum:
                      - Provisioning
                      - Ready
                      - Published
                      - Lingering
                      - Draining
                      - Deleting
                      type: string
                    reason:
                      description: Reason says why the balancer is wanted, retires
                        or is deleted.
                      type: string
                    region:
                      type: string
                  required:
                  - generation
                  - name
                  - phase
                  - region
                  type: object
                type: array
                x-kubernetes-list-type: atomic
              gone:
                description: Gone is true once spanlb no longer has the Service, nor
                  a balancer of it.
                type: boolean
              health:
                description: |-
                  Health is "healthy" while a region is, "down" while none is, and empty while the
                  Service is being set up or deleted.
                type: string
              time:
                description: Time is when this state was first seen.
                format: date-time
                type: string
            type: object
          metadata:
            type: object
        type: object
    served: true
    storage: true
    subresources: {}
