apiVersion: v2
name: spanlb
description: One LoadBalancer Service, a balancer in every cloud and region, one DNS name
type: application
version: 0.1.0
appVersion: 0.1.0
# ValidatingAdmissionPolicy is stable from 1.30.
kubeVersion: ">=1.30.0-0"
keywords: [load-balancer, multi-cloud, dns, hetzner, linode, aws, gcp, azure, metallb]
annotations:
  licenses: Apache-2.0
