package aws

import (
	"regexp"
	"slices"
	"strings"

	"github.com/spanlb/spanlb/e2e/internal/sim"
	"github.com/spanlb/spanlb/e2e/internal/sim/lists"
)

// listing is how one EC2 Describe call selects and shows its resources.
type listing[T resource] struct {
	kind kind
	// ids is the parameter that names resources; set is the reply's list.
	ids, set string
	unpaged  bool
	filters  filters[T]
	render   func(T) fields
}

// filters gives, for each filter's name, the values that a resource has.
type filters[T any] map[string]func(T) []string

func one(value string) []string { return []string{value} }

func (l listing[T]) describe(c *call, all []T) (fields, error) {
	ids, list := c.strs(l.ids), all
	size, err := c.intIn("MaxResults", c.cloud.limits.PageSize, 5, 1000)
	switch {
	case err != nil:
	case len(ids) > 0 && c.has("MaxResults"):
		err = refuse("InvalidParameterCombination",
			"The parameter %s cannot be used with the parameter maxResults", l.ids)
	case len(ids) > 0:
		list, err = lists.TryMap(ids, func(id string) (T, error) { return lookup(c, l.kind, all, id) })
	}
	if err != nil {
		return nil, err
	}
	if list, err = l.filters.apply(c, list); err != nil {
		return nil, err
	}
	list = listed(c, list)
	if size = min(size, c.cloud.limits.PageSize); l.unpaged || len(ids) > 0 {
		size = len(list)
	}
	list, next, ok := sim.PageByToken(list, c.str("NextToken"), size, serialOf)
	if !ok {
		return nil, refuse("InvalidPaginationToken", "The pagination token is not valid")
	}
	return fields{items(l.set, list, l.render), text("nextToken", next)}, nil
}

// apply keeps the items that match every filter. A filter matches if one of its values does.
func (f filters[T]) apply(c *call, list []T) ([]T, error) {
	total := 0
	for _, filter := range c.list("Filter") {
		name, patterns := filter.str("Name"), lists.Map(filter.strs("Value"), wildcard)
		values := f.lookup(name)
		switch total += len(patterns); {
		case values == nil:
			return nil, c.invalid("The filter '%s' is invalid", name)
		case len(patterns) == 0:
			return nil, c.invalid("The filter '%s' has no value", name)
		case total > c.cloud.limits.FilterValues:
			return nil, refuse("FilterLimitExceeded",
				"The maximum number of filter values specified on a single call is %d", c.cloud.limits.FilterValues)
		}
		list = lists.Filter(list, func(item T) bool {
			has := values(item)
			return slices.ContainsFunc(patterns, func(match func(string) bool) bool {
				return slices.ContainsFunc(has, match)
			})
		})
	}
	return list, nil
}

func (f filters[T]) lookup(name string) func(T) []string {
	key, byValue := strings.CutPrefix(name, "tag:")
	if !byValue && name != "tag-key" {
		return f[name]
	}
	return func(item T) []string {
		r, tagged := any(item).(resource)
		if !tagged {
			return nil
		}
		if !byValue {
			return r.resource().Tags.keys()
		}
		if value, ok := r.resource().Tags[key]; ok {
			return one(value)
		}
		return nil
	}
}

var wildcardToken = regexp.MustCompile(`(?s)\\.|.`)

// wildcard compiles a filter value, in which * and ? are wildcards and \ escapes.
func wildcard(pattern string) func(string) bool {
	if !strings.ContainsAny(pattern, `*?\`) {
		return func(value string) bool { return value == pattern }
	}
	expr := wildcardToken.ReplaceAllStringFunc(strings.ToValidUTF8(pattern, "?"), func(token string) string {
		switch token {
		case "*":
			return ".*"
		case "?":
			return ".?"
		}
		return regexp.QuoteMeta(strings.TrimPrefix(token, `\`))
	})
	re, err := regexp.Compile("(?s)^" + expr + "$")
	return func(value string) bool { return err == nil && re.MatchString(value) }
}
