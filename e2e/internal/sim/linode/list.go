package linode

import (
	"cmp"
	"encoding/json"
	"slices"
	"strconv"
	"strings"

	"github.com/spanlb/spanlb/e2e/internal/sim"
	"github.com/spanlb/spanlb/e2e/internal/sim/lists"
)

const (
	defaultPageSize = 100
	minPageSize     = 25
	maxPageSize     = 500
)

type page[V any] struct {
	Data    []V `json:"data"`
	Page    int `json:"page"`
	Pages   int `json:"pages"`
	Results int `json:"results"`
}

// columns has the fields that a listing can be filtered on. A field may have several
// values, as tags does; a condition matches if it matches any of them.
type columns[T any] map[string]func(T) []string

func text(s string) []string { return []string{s} }
func number(n int) []string  { return []string{strconv.Itoa(n)} }

// listing filters, orders and pages items, and shows the page through view.
func listing[T, V any](r *request, items []T, cols columns[T], view func(T) V) (any, error) {
	p := newProblems()
	index, size := r.queryInt(p, "page", 1), r.queryInt(p, "page_size", defaultPageSize)
	p.require(index >= 1, "page", "Must be at least 1")
	p.between("page_size", size, minPageSize, maxPageSize)
	if err := p.err(); err != nil {
		return nil, err
	}
	items, err := cols.apply(r.Header.Get("X-Filter"), items)
	if err != nil {
		return nil, err
	}
	shown, pages := sim.PageByNumber(items, index, size)
	return page[V]{Data: lists.Map(shown, view), Page: index, Pages: pages, Results: len(items)}, nil
}

func (r *request) queryInt(p problems, name string, fallback int) int {
	raw := r.URL.Query().Get(name)
	if raw == "" {
		return fallback
	}
	n, err := strconv.Atoi(raw)
	if !p.require(err == nil, name, "Must be an integer") {
		return fallback
	}
	return n
}

type filterObject map[string]json.RawMessage

var errBadFilter = invalid("X-Filter", "Invalid filter")

func (cols columns[T]) apply(header string, items []T) ([]T, error) {
	if header == "" {
		return items, nil
	}
	var filter filterObject
	if json.Unmarshal([]byte(header), &filter) != nil {
		return nil, errBadFilter
	}
	orderBy, order := scalar(filter["+order_by"]), scalar(filter["+order"])
	delete(filter, "+order_by")
	delete(filter, "+order")
	match, err := cols.object(filter)
	if err != nil {
		return nil, err
	}
	items = lists.Filter(items, match)
	if orderBy == "" {
		return items, nil
	}
	column, ok := cols[orderBy]
	if !ok {
		return nil, invalid("X-Filter", "Cannot order by "+orderBy)
	}
	slices.SortStableFunc(items, func(a, b T) int { return slices.CompareFunc(column(a), column(b), compare) })
	if order == "desc" {
		slices.Reverse(items)
	}
	return items, nil
}

// object compiles a filter object. An item must match all of its keys.
func (cols columns[T]) object(filter filterObject) (func(T) bool, error) {
	var tests []func(T) bool
	for key, value := range filter {
		compile := cols.condition
		if key == "+and" || key == "+or" {
			compile = cols.group
		}
		test, err := compile(key, value)
		if err != nil {
			return nil, err
		}
		tests = append(tests, test)
	}
	return allOf(tests), nil
}

func (cols columns[T]) group(operator string, value json.RawMessage) (func(T) bool, error) {
	var members []filterObject
	if json.Unmarshal(value, &members) != nil {
		return nil, invalid("X-Filter", operator+" requires a list of conditions")
	}
	tests := make([]func(T) bool, len(members))
	for i, member := range members {
		var err error
		if tests[i], err = cols.object(member); err != nil {
			return nil, err
		}
	}
	if operator == "+and" {
		return allOf(tests), nil
	}
	return func(item T) bool {
		return slices.ContainsFunc(tests, func(test func(T) bool) bool { return test(item) })
	}, nil
}

func (cols columns[T]) condition(name string, value json.RawMessage) (func(T) bool, error) {
	column, ok := cols[name]
	if !ok {
		return nil, invalid("X-Filter", "Cannot filter on "+name)
	}
	var terms filterObject
	if json.Unmarshal(value, &terms) != nil || terms == nil {
		terms = filterObject{"+eq": value}
	}
	var tests []func(T) bool
	for operator, operand := range terms {
		holds, ok := operators[operator]
		if !ok {
			return nil, invalid("X-Filter", "Unknown operator "+operator)
		}
		want := scalar(operand)
		tests = append(tests, func(item T) bool {
			return slices.ContainsFunc(column(item), func(have string) bool { return holds(have, want) })
		})
	}
	return allOf(tests), nil
}

// operators ignore letter case, so that tests catch a client that expects a filter to match exactly.
var operators = map[string]func(have, want string) bool{
	"+eq":       func(h, w string) bool { return compare(h, w) == 0 },
	"+neq":      func(h, w string) bool { return compare(h, w) != 0 },
	"+gt":       func(h, w string) bool { return compare(h, w) > 0 },
	"+gte":      func(h, w string) bool { return compare(h, w) >= 0 },
	"+lt":       func(h, w string) bool { return compare(h, w) < 0 },
	"+lte":      func(h, w string) bool { return compare(h, w) <= 0 },
	"+contains": func(h, w string) bool { return strings.Contains(strings.ToLower(h), strings.ToLower(w)) },
}

func compare(a, b string) int {
	if x, err := strconv.Atoi(a); err == nil {
		if y, err := strconv.Atoi(b); err == nil {
			return cmp.Compare(x, y)
		}
	}
	return strings.Compare(strings.ToLower(a), strings.ToLower(b))
}

// scalar returns a JSON string unquoted, and a number or boolean as written.
func scalar(raw json.RawMessage) string {
	var s string
	if json.Unmarshal(raw, &s) == nil {
		return s
	}
	return string(raw)
}

func allOf[T any](tests []func(T) bool) func(T) bool {
	return func(item T) bool {
		return !slices.ContainsFunc(tests, func(test func(T) bool) bool { return !test(item) })
	}
}

func identity[T any](v T) T { return v }
