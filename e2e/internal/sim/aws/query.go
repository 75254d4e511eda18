package aws

import (
	"net/url"
	"slices"
	"strconv"
	"strings"

	"github.com/spanlb/spanlb/e2e/internal/sim/lists"
)

// query reads the flattened parameters of the AWS Query protocols. A nested
// structure is a query with a longer prefix.
type query struct {
	form   *form
	prefix string
}

// form is what the queries of one request share.
type form struct {
	values url.Values
	// nodes holds every key and each of its dotted prefixes.
	nodes map[string]bool
	// member separates a list's name from its index: EC2 flattens lists.
	member string
}

func newQuery(svc service, values url.Values) query {
	f := &form{values: values, nodes: map[string]bool{}, member: ".member."}
	if svc == serviceEC2 {
		f.member = "."
	}
	for key := range values {
		for i := len(key); i > 0; i = strings.LastIndexByte(key[:i], '.') {
			f.nodes[key[:i]] = true
		}
	}
	return query{form: f}
}

func (q query) key(name string) string { return strings.Trim(q.prefix+"."+name, ".") }

func (q query) has(name string) bool { return q.form.nodes[q.key(name)] }

func (q query) str(name string) string { return q.form.values.Get(q.key(name)) }

func (q query) strOr(name, fallback string) string {
	if !q.has(name) {
		return fallback
	}
	return q.str(name)
}

// intIn reads a number in [low, high], or returns fallback if it is absent.
func (q query) intIn(name string, fallback, low, high int) (int, error) {
	if !q.has(name) {
		return fallback, nil
	}
	n, err := strconv.Atoi(q.str(name))
	if err != nil || n < low || n > high {
		return 0, q.invalid("Value '%s' at '%s' failed to satisfy constraint: Member must be between %d and %d",
			q.str(name), q.key(name), low, high)
	}
	return n, nil
}

// oneOf reads an enumeration, or returns fallback if it is absent.
func (q query) oneOf(name, fallback string, allowed ...string) (string, error) {
	value := q.strOr(name, fallback)
	if slices.Contains(allowed, value) {
		return value, nil
	}
	return "", q.invalid("Value '%s' at '%s' failed to satisfy constraint: Member must satisfy enum value set: %v",
		value, q.key(name), allowed)
}

func (q query) list(name string) []query {
	var items []query
	for i := 1; ; i++ {
		item := name + q.form.member + strconv.Itoa(i)
		if !q.has(item) {
			return items
		}
		items = append(items, query{q.form, q.key(item)})
	}
}

func (q query) strs(name string) []string {
	return lists.Map(q.list(name), func(item query) string { return item.str("") })
}

func (q query) isEC2() bool { return q.form.member == "." }

// invalid is the service's error for a parameter with a bad value.
func (q query) invalid(format string, args ...any) error {
	if q.isEC2() {
		return refuse("InvalidParameterValue", format, args...)
	}
	return validation(format, args...)
}

func (q query) require(names ...string) error {
	for _, name := range names {
		switch {
		case q.has(name):
		case q.isEC2():
			return refuse("MissingParameter", "The request must contain the parameter %s", name)
		default:
			return validation("Value null at '%s' failed to satisfy constraint: Member must not be null", q.key(name))
		}
	}
	return nil
}

// exclusive refuses a request that has more than one of the parameters.
func (q query) exclusive(names ...string) error {
	given := lists.Filter(names, func(name string) bool { return q.str(name) != "" || len(q.list(name)) > 0 })
	if len(given) > 1 {
		return validation("%s cannot be specified at the same time", strings.Join(given, " and "))
	}
	return nil
}
