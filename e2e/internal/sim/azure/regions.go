package azure

import (
	"math"
	"net/http"
	"path"
	"slices"
	"strings"

	"github.com/spanlb/spanlb/e2e/internal/sim/lists"
)

type region struct {
	name, display string
	zones         []string
}

// regions are those of the public cloud.
var regions = slices.Concat(
	newRegions([]string{"1", "2", "3"},
		"Australia East", "Austria East", "Belgium Central", "Brazil South", "Canada Central", "Central India",
		"Central US", "Chile Central", "Denmark East", "East Asia", "East US", "East US 2", "France Central",
		"Germany West Central", "Indonesia Central", "Israel Central", "Italy North", "Japan East", "Japan West",
		"Korea Central", "Malaysia West", "Mexico Central", "New Zealand North", "North Europe", "Norway East",
		"Poland Central", "Qatar Central", "South Africa North", "South Central US", "Southeast Asia", "Spain Central",
		"Sweden Central", "Switzerland North", "UAE North", "UK South", "West Europe", "West US 2", "West US 3"),
	newRegions(nil,
		"Australia Central", "Australia Central 2", "Australia Southeast", "Brazil Southeast", "Canada East",
		"France South", "Germany North", "Korea South", "North Central US", "Norway West", "South Africa West",
		"South India", "Sweden South", "Switzerland West", "UAE Central", "UK West", "West Central US", "West India",
		"West US"),
)

func newRegions(zones []string, displayNames ...string) []*region {
	return lists.Map(displayNames, func(display string) *region { return &region{regionName(display), display, zones} })
}

// regionName turns "West Europe", which the API also takes, into "westeurope".
func regionName(location string) string {
	return strings.ToLower(strings.ReplaceAll(location, " ", ""))
}

func findRegion(name string) *region {
	return lists.Find(regions, func(r *region) bool { return r.name == name })
}

// Regions lists the names of all regions.
func Regions() []string { return lists.Map(regions, func(r *region) string { return r.name }) }

// HasRegion reports whether Azure has a region of that name.
func HasRegion(name string) bool { return findRegion(regionName(name)) != nil }

func zonesOf(name string) []string {
	if r := findRegion(name); r != nil {
		return r.zones
	}
	return nil
}

func unknownRegion(name string) *apiError {
	return gatewayError(http.StatusBadRequest, "LocationNotAvailableForResourceType",
		"The provided location '%s' is not available for this resource type.", name)
}

func listLocations(r *request) *apiError {
	type mapping struct {
		Logical  string `json:"logicalZone"`
		Physical string `json:"physicalZone"`
	}
	type location struct {
		ID      string    `json:"id"`
		Name    string    `json:"name"`
		Type    string    `json:"type"`
		Display string    `json:"displayName"`
		Zones   []mapping `json:"availabilityZoneMappings,omitempty"`
	}
	return send(r, http.StatusOK, page[location]{Value: lists.Map(regions, func(in *region) location {
		zones := lists.Map(in.zones, func(zone string) mapping { return mapping{zone, in.name + "-az" + zone} })
		return location{r.id + "/" + in.name, in.name, "Region", in.display, zones}
	})})
}

// getProvider is the other way to learn a region's zones. It goes by display names.
func getProvider(r *request) *apiError {
	type mapping struct {
		Location string   `json:"location"`
		Zones    []string `json:"zones"`
	}
	type resourceType struct {
		Name      string    `json:"resourceType"`
		Locations []string  `json:"locations"`
		Zones     []mapping `json:"zoneMappings"`
	}
	addresses := resourceType{Name: "publicIPAddresses"}
	for _, in := range regions {
		addresses.Locations = append(addresses.Locations, in.display)
		addresses.Zones = append(addresses.Zones, mapping{in.display, orEmpty(in.zones)})
	}
	return send(r, http.StatusOK, struct {
		ID        string         `json:"id"`
		Namespace string         `json:"namespace"`
		State     string         `json:"registrationState"`
		Types     []resourceType `json:"resourceTypes"`
	}{r.id, "Microsoft.Network", "Registered", []resourceType{addresses}})
}

func getResourceGroup(r *request) *apiError {
	return send(r, http.StatusOK, struct {
		ID         string `json:"id"`
		Name       string `json:"name"`
		Type       string `json:"type"`
		Location   string `json:"location"`
		Properties Status `json:"properties"`
	}{r.id, path.Base(r.id), "Microsoft.Resources/resourceGroups", "westeurope", Status{ProvisioningState: succeeded}})
}

func listUsages(r *request) *apiError {
	if findRegion(r.region) == nil {
		return unknownRegion(r.region)
	}
	type usage struct {
		ID      string            `json:"id"`
		Name    map[string]string `json:"name"`
		Current int               `json:"currentValue"`
		Limit   int               `json:"limit"`
		Unit    string            `json:"unit"`
	}
	var usages page[usage]
	add := func(name, display string, current, limit int) {
		if limit < 0 {
			limit = math.MaxInt32
		}
		if r.effects.LostScope {
			current = 0
		}
		names := map[string]string{"value": name, "localizedValue": display}
		usages.Value = append(usages.Value, usage{r.id + "/" + name, names, current, limit, "Count"})
	}
	s, limits := r.state, r.options.Limits
	addresses, lbs := countIn(s.PublicIPs, r.subscription, r.region), countIn(s.LoadBalancers, r.subscription, r.region)
	add("VirtualNetworks", "Virtual Networks", countIn(s.Networks, r.subscription, r.region), 1000)
	add("NetworkSecurityGroups", "Network Security Groups", countIn(s.SecurityGroups, r.subscription, r.region), 5000)
	add("PublicIPAddresses", "Public IP Addresses", addresses, limits.PublicIPs)
	add("StandardSkuPublicIpAddresses", "Public IP Addresses - Standard", addresses, limits.PublicIPs)
	add("LoadBalancers", "Load Balancers", lbs, limits.LoadBalancers)
	add("StandardSkuLoadBalancers", "Standard Sku Load Balancers", lbs, limits.LoadBalancers)
	add("SecurityRulesPerNetworkSecurityGroup", "Security rules per Network Security Group", 0, limits.SecurityRules)
	return send(r, http.StatusOK, usages)
}
