package gcp

import (
	"cmp"
	"net/http"
	"strings"
)

// The patterns of the scopes.
const (
	global   = "/global"
	regional = "/regions/{region}"
	zonal    = "/zones/{zone}"
)

// collection is one kind of resource in one kind of scope.
type collection struct {
	service string // the API's name for its methods and permissions
	scope   string
	path    string
	kind    string
	example Resource
}

var (
	addresses      = collection{"addresses", regional, "addresses", "address", &Address{}}
	firewalls      = collection{"firewalls", global, "firewalls", "firewall", &Firewall{}}
	globalChecks   = collection{"healthChecks", global, "healthChecks", "healthCheck", &HealthCheck{}}
	regionChecks   = collection{"regionHealthChecks", regional, "healthChecks", "healthCheck", &HealthCheck{}}
	rules          = collection{"forwardingRules", regional, "forwardingRules", "forwardingRule", &ForwardingRule{}}
	instances      = collection{"instances", zonal, "instances", "instance", &Instance{}}
	networks       = collection{"networks", global, "networks", "network", &Network{}}
	subnetworks    = collection{"subnetworks", regional, "subnetworks", "subnetwork", &Subnetwork{}}
	regions        = collection{"regions", "", "regions", "region", &region{}}
	zones          = collection{"zones", "", "zones", "zone", &zone{}}
	globalOps      = collection{"globalOperations", global, "operations", "operation", &operation{}}
	regionOps      = collection{"regionOperations", regional, "operations", "operation", &operation{}}
	zoneOps        = collection{"zoneOperations", zonal, "operations", "operation", &operation{}}
	endpointGroups = collection{
		"networkEndpointGroups", zonal, "networkEndpointGroups", "networkEndpointGroup", &EndpointGroup{},
	}
	services = collection{"regionBackendServices", regional, "backendServices", "backendService", &BackendService{}}
)

// handler returns the value to send as JSON.
type handler func(*request) (any, error)

type route struct {
	collection
	method string // the API's name, such as "insert"
	write  bool
	handle handler
}

func (rt route) listing() bool {
	return strings.HasPrefix(rt.method, "list") || rt.method == "aggregatedList"
}

func (rt route) permission() string {
	verbs := map[string]string{
		"insert": "create", "patch": "update", "aggregatedList": "list",
		"wait": "get", "getHealth": "get", "listNetworkEndpoints": "get",
	}
	return "compute." + rt.service + "." + cmp.Or(verbs[rt.method], rt.method)
}

func (c *Cloud) newMux() *http.ServeMux {
	mux := http.NewServeMux()
	mux.HandleFunc("POST /token", c.serveToken)
	mux.HandleFunc("GET /computeMetadata/v1/{path...}", c.serveMetadata)
	mux.HandleFunc("/", func(w http.ResponseWriter, r *http.Request) { c.serve(w, r, route{method: "unknown"}) })
	add := func(verb, path string, rt route) {
		mux.HandleFunc(verb+" /compute/v1/projects/{project}"+path, func(w http.ResponseWriter, r *http.Request) {
			c.serve(w, r, rt)
		})
	}
	each := func(verb, suffix, method string, write bool, handle handler, collections ...collection) {
		for _, in := range collections {
			add(verb, in.scope+"/"+in.path+suffix, route{in, method, write, handle})
		}
	}
	action := func(method string, write bool, handle handler, collections ...collection) {
		each("POST", "/{name}/"+method, method, write, handle, collections...)
	}

	created := []collection{addresses, firewalls, globalChecks, regionChecks, endpointGroups, services, rules}
	readable := append(created, instances, networks, subnetworks, regions, zones, globalOps, regionOps, zoneOps)
	each("GET", "", "list", false, list, readable...)
	each("GET", "/{name}", "get", false, get, readable...)
	each("POST", "", "insert", true, insert, created...)
	each("DELETE", "/{name}", "delete", true, remove, created...)
	each("PATCH", "/{name}", "patch", true, update, firewalls, globalChecks, regionChecks, services, rules)
	each("PUT", "/{name}", "update", true, update, firewalls, globalChecks, regionChecks, services)
	action("setLabels", true, setLabels, addresses, rules)
	action("attachNetworkEndpoints", true, changeEndpoints, endpointGroups)
	action("detachNetworkEndpoints", true, changeEndpoints, endpointGroups)
	action("listNetworkEndpoints", false, listEndpoints, endpointGroups)
	action("getHealth", false, getHealth, services)
	action("wait", false, wait, globalOps, regionOps, zoneOps)
	for _, in := range []collection{
		addresses, globalChecks, endpointGroups, services, rules, instances, subnetworks, globalOps,
	} {
		if in.service == services.service {
			in.service = "backendServices"
		}
		add("GET", "/aggregated/"+in.path, route{in, "aggregatedList", false, aggregatedList})
	}
	add("GET", "", route{collection{service: "projects"}, "get", false, getProject})
	return mux
}
