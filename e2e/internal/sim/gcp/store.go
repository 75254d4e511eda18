package gcp

import (
	"crypto/sha256"
	"encoding/base64"
	"encoding/json"
	"reflect"
	"slices"
	"strconv"
	"strings"
	"time"
)

// apiRoot begins every link in a reply, whatever host the request went to.
const apiRoot = "https://www.googleapis.com/compute/v1/"

// Link returns the URL of a resource of [Project], given a path such as "global/firewalls/web".
func Link(path string) string { return apiRoot + "projects/" + Project + "/" + path }

func relative(link string) string { return strings.TrimPrefix(link, apiRoot) }

// Resource is a pointer to any of the types in a [State].
type Resource interface{ meta() *Meta }

// Meta is what all resources have. Region and Zone are URLs, as are all references between resources.
type Meta struct {
	Kind              string `json:"kind"`
	ID                string `json:"id"`
	CreationTimestamp string `json:"creationTimestamp,omitempty"`
	Name              string `json:"name"`
	Description       string `json:"description,omitempty"`
	Region            string `json:"region,omitempty"`
	Zone              string `json:"zone,omitempty"`
	SelfLink          string `json:"selfLink"`
	// Seeded is true of what was not made through the API.
	Seeded bool `json:"-"`

	scope   scope
	serial  int
	created time.Time
	running *operation
}

func (m *Meta) meta() *Meta { return m }

func (m *Meta) creating() bool { return m.running != nil && m.running.OperationType == "insert" }

// scope is where a resource lives. A zonal scope has its region too, and a global one neither.
type scope struct{ project, region, zone string }

// String returns the scope's part of a path.
func (s scope) String() string {
	switch {
	case s.zone != "":
		return "zones/" + s.zone
	case s.region != "":
		return "regions/" + s.region
	}
	return "global"
}

func (s scope) url() string { return apiRoot + "projects/" + s.project + "/" + s.String() }

func (s scope) link(collection, name string) string { return s.url() + "/" + collection + "/" + name }

func (c *Cloud) newMeta(in collection, at scope, name, description string) Meta {
	m := Meta{
		Kind: "compute#" + in.kind, Name: name, Description: description, SelfLink: at.link(in.path, name),
		scope: at, serial: c.base.NextID(), created: time.Now(),
	}
	m.ID, m.CreationTimestamp = formatID(m.serial), timestamp(m.created)
	if at.zone != "" {
		m.Zone = at.url()
	} else if at.region != "" {
		m.Region = at.url()
	}
	return m
}

// formatID returns an id that, like a real one, is too large for a float64 to hold.
func formatID(serial int) string { return strconv.Itoa(4_000_000_000_000_000_000 + serial) }

func timestamp(t time.Time) string {
	return t.In(time.FixedZone("", -8*60*60)).Format("2006-01-02T15:04:05.000-07:00")
}

func fingerprint[T any](value T) string {
	sum := sha256.Sum256(encode(value))
	return base64.URLEncoding.EncodeToString(sum[:8])
}

func encode[T any](value T) []byte { return must(json.Marshal(value)) }

// must is for steps that only a mistake in the simulator, or in a test's seed, can fail.
func must[T any](value T, err error) T {
	if err != nil {
		panic("gcp: " + err.Error())
	}
	return value
}

// store holds resources by their selfLink.
type store map[string]Resource

func (s store) put(r Resource) { s[r.meta().SelfLink] = r }

// find returns nil if the store has no such resource of that type.
func find[T Resource](s store, link string) T {
	found, _ := s[link].(T)
	return found
}

// all returns the resources of one type, oldest first.
func all[T Resource](s store) []T {
	var out []T
	for _, r := range s {
		if typed, ok := r.(T); ok {
			out = append(out, typed)
		}
	}
	slices.SortFunc(out, func(a, b T) int { return a.meta().serial - b.meta().serial })
	return out
}

// blank returns an empty resource of the same type.
func blank[T Resource](like T) T { return reflect.New(reflect.TypeOf(like).Elem()).Interface().(T) }

func clone(r Resource) Resource {
	copied := blank(r)
	must(0, json.Unmarshal(encode(r), copied))
	*copied.meta() = *r.meta()
	switch r := r.(type) {
	case *EndpointGroup:
		copied.(*EndpointGroup).Instances = slices.Clone(r.Instances)
	case *Instance:
		copied.(*Instance).Server = r.Server
	}
	return copied
}

// uses returns the links of the resources that cannot be deleted while r exists.
func uses(r Resource) []string {
	switch r := r.(type) {
	case *ForwardingRule:
		return []string{r.BackendService}
	case *BackendService:
		return append(r.groups(), r.HealthChecks...)
	}
	return nil
}

// userOf returns the link of something that uses the resource, or is being changed to.
func (s store) userOf(r Resource) (link string, used bool) {
	if a, ok := r.(*Address); ok && len(a.Users) > 0 {
		return a.Users[0], true
	}
	wanted := r.meta().SelfLink
	for link, other := range s {
		op := other.meta().running
		if slices.Contains(uses(other), wanted) || op != nil && slices.Contains(uses(op.result), wanted) {
			return link, true
		}
	}
	return "", false
}

// settle follows a change to a resource, or its deletion. It works out the fields that follow from others.
func (c *Cloud) settle(r Resource) {
	switch r := r.(type) {
	case holder:
		c.settleAddress(r.VIP())
	case *EndpointGroup:
		// A VM that is deleted, or leaves the subnet, leaves the group.
		r.Instances = slices.DeleteFunc(r.Instances, func(name string) bool { return c.member(r, name) == nil })
		r.Size = len(r.Instances)
	case *Network:
		r.Subnetworks = nil
		for _, subnet := range all[*Subnetwork](c.resources) {
			if subnet.Network == r.SelfLink {
				r.Subnetworks = append(r.Subnetworks, subnet.SelfLink)
			}
		}
	}
}

// settleAll follows a change that was not made through the API.
func (c *Cloud) settleAll() {
	for _, r := range c.resources {
		c.settle(r)
	}
	for vip := range c.allocated {
		c.settleAddress(vip)
	}
}

// stamp brings a resource's fingerprints up to date.
func stamp(r Resource) {
	if l, ok := r.(labelled); ok {
		l.labelSet().stamp()
	}
	switch r := r.(type) {
	case *BackendService:
		r.Fingerprint = ""
		r.Fingerprint = fingerprint(r)
	case *ForwardingRule:
		r.Fingerprint = ""
		r.Fingerprint = fingerprint(r)
	}
}
