package gcp

import (
	"cmp"
	"fmt"
	"hash/crc32"
	"slices"
	"strings"

	"github.com/spanlb/spanlb/e2e/internal/sim/lists"
)

var regionNames = strings.Fields(`
	africa-south1 asia-east1 asia-east2 asia-northeast1 asia-northeast2 asia-northeast3 asia-south1 asia-south2
	asia-southeast1 asia-southeast2 asia-southeast3 australia-southeast1 australia-southeast2 europe-central2
	europe-north1 europe-north2 europe-southwest1 europe-west1 europe-west10 europe-west12 europe-west2 europe-west3
	europe-west4 europe-west6 europe-west8 europe-west9 me-central1 me-central2 me-west1 northamerica-northeast1
	northamerica-northeast2 northamerica-south1 southamerica-east1 southamerica-west1 us-central1 us-east1 us-east4
	us-east5 us-south1 us-west1 us-west2 us-west3 us-west4`)

// Regions lists the names of all regions.
func Regions() []string { return slices.Clone(regionNames) }

// HasRegion reports whether GCP has a region of that name.
func HasRegion(name string) bool { return slices.Contains(regionNames, name) }

func realZones(region string) []string {
	letters := cmp.Or(map[string]string{"europe-west1": "bcd", "us-central1": "abcf", "us-east1": "bcd"}[region], "abc")
	return lists.Map([]rune(letters), func(letter rune) string { return region + "-" + string(letter) })
}

func regionOf(zone string) string { return zone[:max(strings.LastIndex(zone, "-"), 0)] }

type region struct {
	Meta
	Status string   `json:"status"`
	Zones  []string `json:"zones"`
	Quotas []quota  `json:"quotas"`
}

type zone struct {
	Meta
	Status string `json:"status"`
}

// places returns the regions and zones, as the request's project sees them.
func (r *request) places() store {
	places, usage := store{}, usageOf(r.owned(""))
	meta := func(in collection, name string) Meta {
		return Meta{
			Kind: "compute#" + in.kind, ID: fmt.Sprint(1000 + len(places)), Name: name, Description: name,
			SelfLink: apiRoot + "projects/" + r.scope.project + "/" + in.path + "/" + name,
			scope:    r.scope, serial: len(places),
		}
	}
	for _, name := range regionNames {
		each := &region{Meta: meta(regions, name), Status: "UP", Quotas: r.quotas(usage, name, regionMetrics)}
		places.put(each)
		for _, name := range r.zones[name] {
			z := &zone{meta(zones, name), "UP"}
			z.Region, each.Zones = each.SelfLink, append(each.Zones, z.SelfLink)
			places.put(z)
		}
	}
	return places
}

func getProject(r *request) (any, error) {
	name := r.scope.project
	return struct {
		Meta
		DefaultNetworkTier string  `json:"defaultNetworkTier"`
		Quotas             []quota `json:"quotas"`
	}{Meta{
		Kind: "compute#project", ID: formatID(int(crc32.ChecksumIEEE([]byte(name)))), Name: name,
		SelfLink: apiRoot + r.path(),
	}, premium, r.quotas(usageOf(r.owned("")), "", projectMetrics)}, nil
}

var (
	projectMetrics = []string{"NETWORKS", "SUBNETWORKS", "FIREWALLS", "HEALTH_CHECKS"}
	regionMetrics  = []string{
		"INSTANCES", "STATIC_ADDRESSES", "IN_USE_ADDRESSES", "INTERNAL_ADDRESSES",
		"STATIC_EXTERNAL_IPV6_ADDRESS_RANGES", "NETWORK_ENDPOINT_GROUPS", "EXTERNAL_NETWORK_LB_FORWARDING_RULES",
		"REGIONAL_EXTERNAL_NETWORK_LB_BACKEND_SERVICES", "REGIONAL_INTERNAL_LB_BACKEND_SERVICES",
	}
)

type quota struct {
	Metric string `json:"metric"`
	Limit  int    `json:"limit"`
	Usage  int    `json:"usage"`
	region string
}

// metricOf names the quota that a resource counts against. Internal forwarding rules have one per
// network, which the API does not show.
func metricOf(r Resource) string {
	switch r := r.(type) {
	case *Address:
		if r.AddressType == internal {
			return "INTERNAL_ADDRESSES"
		} else if r.IPVersion == ipv6 {
			return "STATIC_EXTERNAL_IPV6_ADDRESS_RANGES"
		}
		return "STATIC_ADDRESSES"
	case *BackendService:
		if r.LoadBalancingScheme == internal {
			return "REGIONAL_INTERNAL_LB_BACKEND_SERVICES"
		}
		return "REGIONAL_EXTERNAL_NETWORK_LB_BACKEND_SERVICES"
	case *ForwardingRule:
		if r.LoadBalancingScheme == internal {
			return "INTERNAL_FORWARDING_RULES_PER_NETWORK"
		}
		return "EXTERNAL_NETWORK_LB_FORWARDING_RULES"
	case *EndpointGroup:
		return "NETWORK_ENDPOINT_GROUPS"
	case *HealthCheck:
		return "HEALTH_CHECKS"
	}
	return strings.ToUpper(strings.TrimPrefix(r.meta().Kind, "compute#")) + "S"
}

// charge is one unit of a quota. Rules that share an address make the same charge for it.
type charge struct{ metric, region, unit string }

func chargesOf(r Resource) []charge {
	m := r.meta()
	charges := []charge{{metricOf(r), m.scope.region, m.SelfLink}}
	if slices.Contains(projectMetrics, charges[0].metric) {
		charges[0].region = ""
	}
	if rule, ok := r.(*ForwardingRule); ok && rule.LoadBalancingScheme == external && rule.VIP().Is4() {
		charges = append(charges, charge{"IN_USE_ADDRESSES", m.scope.region, rule.IPAddress})
	}
	return charges
}

// owned returns the project's resources of one kind, or of all if kind is empty.
func (r *request) owned(kind string) (owned []Resource) {
	for _, each := range r.resources {
		m := each.meta()
		if m.scope.project == r.scope.project && cmp.Or(kind, m.Kind) == m.Kind && !r.effects.LostScope {
			owned = append(owned, each)
		}
	}
	return owned
}

// usageOf counts charges by metric and region.
func usageOf(resources []Resource) map[charge]int {
	counts, seen := map[charge]int{}, map[charge]bool{}
	for _, each := range resources {
		for _, c := range chargesOf(each) {
			if !seen[c] {
				seen[c] = true
				counts[charge{c.metric, c.region, ""}]++
			}
		}
	}
	return counts
}

func (r *request) quota(usage map[charge]int, region, metric string) quota {
	return quota{metric, max(cmp.Or(r.limits.Quotas[metric], 2000), -1), usage[charge{metric, region, ""}], region}
}

func (r *request) quotas(usage map[charge]int, region string, metrics []string) []quota {
	return lists.Map(metrics, func(metric string) quota { return r.quota(usage, region, metric) })
}

// exceededQuota returns the quota that has no room for a new resource, or nil.
func (r *request) exceededQuota(created Resource) *quota {
	kind := created.meta().Kind
	for _, c := range chargesOf(created) {
		if limit := r.quota(nil, c.region, c.metric).Limit; limit < 0 || len(r.index[indexKey{kind: kind}]) < limit {
			continue // there is no need to count
		}
		if q := r.quota(usageOf(append(r.owned(kind), created)), c.region, c.metric); q.Usage > q.Limit {
			return &q
		}
	}
	return nil
}

// fullQuota returns the quota of a new resource, as if its limit were today's usage.
func (r *request) fullQuota(created Resource) quota {
	q := r.quota(usageOf(r.owned("")), r.scope.region, metricOf(created))
	q.Limit = q.Usage
	return q
}

func (q quota) message() string {
	where := "globally"
	if q.region != "" {
		where = "in region " + q.region
	}
	return fmt.Sprintf("Quota '%s' exceeded.  Limit: %d.0 %s.", q.Metric, q.Limit, where)
}
