package linode

import (
	"maps"
	"slices"
)

type region struct {
	country, label string
	vpcs           bool
}

// regions are those that offer NodeBalancers. The oldest have no VPCs.
var regions = map[string]region{
	"ap-northeast": {"jp", "Tokyo 2, JP", false},
	"ap-south":     {"sg", "Singapore, SG", false},
	"ap-southeast": {"au", "Sydney, AU", false},
	"ap-west":      {"in", "Mumbai, IN", false},
	"au-mel":       {"au", "Melbourne, AU", true},
	"br-gru":       {"br", "Sao Paulo, BR", true},
	"ca-central":   {"ca", "Toronto, CA", false},
	"de-fra-2":     {"de", "Frankfurt 2, DE", true},
	"es-mad":       {"es", "Madrid, ES", true},
	"eu-central":   {"de", "Frankfurt, DE", false},
	"eu-west":      {"gb", "London, UK", false},
	"fr-par":       {"fr", "Paris, FR", true},
	"fr-par-2":     {"fr", "Paris 2, FR", true},
	"gb-lon":       {"gb", "London 2, UK", true},
	"id-cgk":       {"id", "Jakarta, ID", true},
	"in-bom-2":     {"in", "Mumbai 2, IN", true},
	"in-maa":       {"in", "Chennai, IN", true},
	"it-mil":       {"it", "Milan, IT", true},
	"jp-osa":       {"jp", "Osaka, JP", true},
	"jp-tyo-3":     {"jp", "Tokyo 3, JP", true},
	"nl-ams":       {"nl", "Amsterdam, NL", true},
	"no-osl-1":     {"no", "Oslo, NO", true},
	"se-sto":       {"se", "Stockholm, SE", true},
	"sg-sin-2":     {"sg", "Singapore 2, SG", true},
	"us-central":   {"us", "Dallas, TX", false},
	"us-east":      {"us", "Newark, NJ", false},
	"us-iad":       {"us", "Washington, DC", true},
	"us-iad-2":     {"us", "Washington 2, DC", true},
	"us-lax":       {"us", "Los Angeles, CA", true},
	"us-mia":       {"us", "Miami, FL", true},
	"us-ord":       {"us", "Chicago, IL", true},
	"us-sea":       {"us", "Seattle, WA", true},
	"us-southeast": {"us", "Atlanta, GA", false},
	"us-west":      {"us", "Fremont, CA", false},
}

// Regions lists the ids of all regions.
func Regions() []string { return slices.Sorted(maps.Keys(regions)) }

// HasRegion reports whether Linode has a region with this id.
func HasRegion(id string) bool {
	_, ok := regions[id]
	return ok
}

func checkRegion(id string) error {
	if !HasRegion(id) {
		return invalid("region", "region is not valid")
	}
	return nil
}

type regionView struct {
	ID           string   `json:"id"`
	Label        string   `json:"label"`
	Country      string   `json:"country"`
	Capabilities []string `json:"capabilities"`
	Status       string   `json:"status"`
	SiteType     string   `json:"site_type"`
}

func (r *request) viewRegion(id string) regionView {
	v := regionView{
		ID: id, Label: regions[id].label, Country: regions[id].country, Status: "ok", SiteType: "core",
		Capabilities: []string{"Linodes", "NodeBalancers", "Cloud Firewall"},
	}
	if regions[id].vpcs {
		v.Capabilities = append(v.Capabilities, "VPCs")
	}
	if !slices.Contains(r.options.NoPremium, id) {
		v.Capabilities = append(v.Capabilities, "Premium NodeBalancers")
	}
	if r.world.RegionDead(provider, id) {
		v.Status = "outage"
	}
	return v
}

func (r *request) listRegions() (any, error) {
	return listing(r, slices.Sorted(maps.Keys(regions)), nil, r.viewRegion)
}

func (r *request) getRegion() (any, error) {
	if checkRegion(r.PathValue("region")) != nil {
		return nil, errNotFound
	}
	return r.viewRegion(r.PathValue("region")), nil
}

// price is in US dollars. Region is empty for the base price.
type price struct {
	Region  string   `json:"id,omitempty"`
	Hourly  float64  `json:"hourly"`
	Monthly *float64 `json:"monthly"`
}

type typeView struct {
	ID           string  `json:"id"`
	Label        string  `json:"label"`
	Price        price   `json:"price"`
	RegionPrices []price `json:"region_prices"`
	Transfer     int     `json:"transfer"`
}

// listTypes returns the price list. Its ids differ from the values of a balancer's type field.
func (r *request) listTypes() (any, error) {
	return listing(r, []typeView{{
		ID: "nodebalancer", Label: "NodeBalancer", Price: price{"", 0.015, new(10.0)},
		RegionPrices: []price{{"id-cgk", 0.018, new(12.0)}, {"br-gru", 0.021, new(14.0)}},
	}, {
		ID: "nodebalancer-pr100", Label: "Nodebalancer Premium", Price: price{"", 0.225, new(150.0)},
		RegionPrices: []price{{"br-gru", 0.315, new(210.0)}, {"id-cgk", 0.27, new(180.0)}},
	}}, nil, identity)
}

func (r *request) listReservedTypes() (any, error) {
	return listing(r, []typeView{{
		ID: "reserved-ipv4", Label: "Reserved IPv4", Price: price{Hourly: 0.0068}, RegionPrices: []price{},
	}}, nil, identity)
}
