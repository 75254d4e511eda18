package azure

import (
	"cmp"
	"net/http"
	"regexp"
	"slices"
	"strings"
	"unicode/utf8"

	"github.com/spanlb/spanlb/e2e/internal/sim/lists"
)

var validName = regexp.MustCompile(`^[a-zA-Z0-9]([\w.-]{0,78}\w)?$`)

// checker fills in a resource's defaults and keeps the first thing that is wrong with it.
// It goes on after an error, so that [Cloud.Edit] can use it for the defaults alone.
type checker struct {
	*Cloud
	client    Client
	quotaFull bool
	res       resource
	// written is what a request wrote: res or one of its children.
	written part
	err     *apiError
}

func (v *checker) fail(err *apiError) { v.err = cmp.Or(v.err, err) }

func (v *checker) require(ok bool, code, format string, args ...any) bool {
	if !ok {
		v.fail(networkError(http.StatusBadRequest, code, format, args...))
	}
	return ok
}

func (v *checker) run(res resource) {
	v.res = res
	top := res.top()
	top.Type, top.Location = "Microsoft.Network/"+res.kind(), regionName(top.Location)
	v.name(top.Name)
	v.tags(top.Tags)
	switch rec := v.records[key(top.ID)]; {
	case top.Location == "":
		v.fail(gatewayError(http.StatusBadRequest, "LocationRequired",
			"The location property is required for this definition."))
	case findRegion(top.Location) == nil:
		v.fail(unknownRegion(top.Location))
	case rec != nil && rec.current.top().Location != top.Location:
		v.fail(gatewayError(http.StatusConflict, "InvalidResourceLocation",
			"The resource '%s' already exists in location '%s'. A resource with the same name cannot be created in "+
				"location '%s'.", top.Name, rec.current.top().Location, top.Location))
	}
	res.stampChildren()
	res.check(v)
}

func (v *checker) name(name string) {
	v.require(validName.MatchString(name), "InvalidResourceName", "Resource name %s is invalid. The name can be up to "+
		"80 characters long. It must begin with a word character, and it must end with a word character or with '_'. "+
		"The name may contain word characters or '.', '-', '_'.", name)
}

// checkNames checks the names of one kind of child.
func checkNames[T part](v *checker, children []T) {
	seen := map[string]bool{}
	for _, child := range children {
		name := child.meta().Name
		v.name(name)
		v.require(!seen[key(name)], "DuplicateResourceName", "Two child resources have the same name (%s).", name)
		seen[key(name)] = true
	}
}

func (v *checker) tags(tags map[string]string) {
	refuse := func(bad bool, code, format string, args ...any) {
		if bad {
			v.fail(gatewayError(http.StatusBadRequest, code, format, args...))
		}
	}
	refuse(len(tags) > 50, "InvalidTagCount", "Too many tags were specified: %d. The limit is 50.", len(tags))
	seen := map[string]bool{}
	for name, value := range tags {
		refuse(name == "" || strings.ContainsAny(name, `<>%&\?/`), "InvalidTagNameCharacters",
			`The tag name '%s' is empty or has the reserved characters '<,>,%%,&,\,?,/'.`, name)
		refuse(utf8.RuneCountInString(name) > 512, "InvalidTagNameLength", "A tag name is longer than 512.")
		refuse(utf8.RuneCountInString(value) > 256, "InvalidTagValueLength", "Tag '%s' is longer than 256.", name)
		refuse(seen[key(name)], "DuplicateTagNames", "Two tags are named '%s', in any letter case.", name)
		seen[key(name)] = true
	}
}

// enum respells a value as the API does. An empty one becomes the first that is allowed.
func (v *checker) enum(field string, value *string, allowed ...string) {
	found := lists.Find(allowed, func(a string) bool { return *value == "" || same(a, *value) })
	if v.require(found != "", "InvalidRequestFormat", "Cannot parse the request: %s is '%s', and not one of %v.",
		field, *value, allowed) {
		*value = found
	}
}

func (v *checker) sku(sku *SKU) {
	v.enum("sku.name", &sku.Name, "Basic", "Standard")
	v.enum("sku.tier", &sku.Tier, "Regional")
}

func (v *checker) zones(zones []string) {
	location := v.res.top().Location
	for _, zone := range zones {
		v.require(len(zonesOf(location)) > 0, "LocationNotSupportAvailabilityZones",
			"The resource '%s' does not support availability zones at location '%s'.", v.res.meta().ID, location)
		v.require(slices.Contains(zonesOf(location), zone), "InvalidAvailabilityZone",
			"The zone '%s' is not one of %v.", zone, zonesOf(location))
	}
	slices.Sort(zones)
	slices.Reverse(zones)
}

// quota checks that there is room for the resource among its like, if it is new.
func quota[T resource](v *checker, like []T, limit int, code string) {
	top := v.res.top()
	if v.records[key(top.ID)] == nil {
		v.require(within(countIn(like, subscriptionOf(top.ID), top.Location)+1, limit), code,
			"Cannot create more than %d %s for this subscription in this region.", limit, v.res.kind())
	}
}

func countIn[T resource](items []T, subscription, region string) int {
	return lists.Count(items, func(item T) bool {
		return item.top().Location == region && under(item.meta().ID, subscription)
	})
}

func (v *checker) resolved(found bool, ref Ref) bool {
	return v.require(found, "InvalidResourceReference", "Resource %s referenced by resource %s was not found. Please "+
		"make sure that the referenced resource exists, and that both resources are in the same region.",
		ref.ID, v.res.meta().ID)
}

// joined returns the top-level resource with that id, if the checked one can refer to it.
// action is the permission that doing so takes.
func joined[T interface {
	resource
	comparable
}](v *checker, id, action string) (found T) {
	var none T
	found = lookup[T](v.Cloud, id)
	if !v.resolved(found != none && found.top().Location == v.res.top().Location &&
		under(id, subscriptionOf(v.res.meta().ID)), Ref{id}) {
		return none
	}
	if action = "Microsoft.Network/" + action + "/action"; !v.client.may(action) {
		v.fail(gatewayError(http.StatusForbidden, "LinkedAuthorizationFailed",
			"The client '%s' has permission to write '%s'; however, it does not have permission to perform action "+
				"'%s' on the linked scope '%s'.", v.client.ID, v.res.meta().ID, action, id))
	}
	return found
}
