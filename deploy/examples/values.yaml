# Values for deploy/chart: three clouds, and spanlb's own DNS server.
clusterID: c1
controlPlaneRegion: eu
zone: lb.example.com

image:
  repository: registry.example.com/spanlb
  tag: 0.1.0

accounts:
  hetzner:
    credentialsSecret: hetzner
    maxBalancers: 20
  linode:
    credentialsSecret: linode
  aws:
    credentialsSecret: aws
    options:
      only-regions: eu-west-1

dns:
  enabled: true
  nameservers:
    - ns1.lb.example.com=192.0.2.53
    - ns2.lb.example.com=198.51.100.53
  hosts:
    - address: 192.0.2.53
      nodeSelector: {example.com/nameserver: ns1}
    - address: 198.51.100.53
      nodeSelector: {example.com/nameserver: ns2}
