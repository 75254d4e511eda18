# The permissions that spanlb needs in a project:
#
#   gcloud iam roles create spanlb --project PROJECT --file deploy/gcp-role.yaml
title: spanlb
description: Manages passthrough Network Load Balancers for Kubernetes Services
stage: GA
includedPermissions:
  - compute.addresses.create
  - compute.addresses.createInternal
  - compute.addresses.delete
  - compute.addresses.deleteInternal
  - compute.addresses.get
  - compute.addresses.list
  - compute.addresses.use
  - compute.addresses.useInternal
  - compute.backendServices.list
  - compute.firewalls.create
  - compute.firewalls.delete
  - compute.firewalls.get
  - compute.firewalls.list
  - compute.firewalls.update
  - compute.forwardingRules.create
  - compute.forwardingRules.delete
  - compute.forwardingRules.get
  - compute.forwardingRules.list
  - compute.forwardingRules.update
  - compute.globalOperations.get
  - compute.instances.list
  - compute.instances.use
  - compute.networkEndpointGroups.attachNetworkEndpoints
  - compute.networkEndpointGroups.create
  - compute.networkEndpointGroups.delete
  - compute.networkEndpointGroups.detachNetworkEndpoints
  - compute.networkEndpointGroups.get
  - compute.networkEndpointGroups.list
  - compute.networkEndpointGroups.use
  - compute.networks.updatePolicy
  - compute.networks.use
  - compute.projects.get
  - compute.regionBackendServices.create
  - compute.regionBackendServices.delete
  - compute.regionBackendServices.get
  - compute.regionBackendServices.list
  - compute.regionBackendServices.update
  - compute.regionBackendServices.use
  - compute.regionHealthChecks.create
  - compute.regionHealthChecks.delete
  - compute.regionHealthChecks.get
  - compute.regionHealthChecks.list
  - compute.regionHealthChecks.update
  - compute.regionHealthChecks.useReadOnly
  - compute.regionOperations.get
  - compute.regions.get
  - compute.regions.list
  - compute.subnetworks.use
  - compute.zoneOperations.get
