package gcp

import (
	"fmt"
	"reflect"
	"regexp"
	"slices"
	"strings"
)

var comparisonPattern = regexp.MustCompile(`^([\w.-]+)(?:\s+(eq|ne)\s+|\s*(!=|=|:)\s*)`)

type predicate func(Resource) bool

// filterParser reads the API's two filter languages, which cannot be mixed: "name eq REGEXP", and
// "name = VALUE" with AND and OR. It has no < or >.
type filterParser struct {
	rest           string
	of             reflect.Type
	regexps, plain bool
	failed         bool
}

func parseFilter(filter string, example Resource) (predicate, error) {
	p := &filterParser{rest: strings.TrimSpace(filter), of: reflect.TypeOf(example)}
	matches := p.conjunction()
	if p.failed || p.rest != "" || p.regexps && p.plain {
		return nil, invalid("filter", filter, "Invalid list filter expression.")
	}
	return matches, nil
}

func (p *filterParser) take(word string) (found bool) {
	p.rest, found = strings.CutPrefix(p.rest, word)
	p.rest = strings.TrimSpace(p.rest)
	return found
}

// conjunction reads terms up to a closing parenthesis. OR binds more tightly than AND.
func (p *filterParser) conjunction() predicate {
	var groups [][]predicate
	for p.rest != "" && p.rest[0] != ')' && !p.failed {
		if len(groups) > 0 {
			p.take("AND")
		}
		group := []predicate{p.term()}
		for p.take("OR") {
			p.plain = true
			group = append(group, p.term())
		}
		groups = append(groups, group)
	}
	return func(r Resource) bool {
		return !slices.ContainsFunc(groups, func(group []predicate) bool {
			return !slices.ContainsFunc(group, func(matches predicate) bool { return matches(r) })
		})
	}
}

func (p *filterParser) term() predicate {
	if p.take("(") {
		inner := p.conjunction()
		p.failed = p.failed || !p.take(")")
		return inner
	}
	found := comparisonPattern.FindStringSubmatch(p.rest)
	if found == nil {
		p.failed = true
		return nil
	}
	p.take(found[0])
	isRegexp, operator := found[2] != "", found[2]+found[3]
	p.regexps, p.plain = p.regexps || isRegexp, p.plain || !isRegexp
	pattern := p.literal(isRegexp)
	if operator == ":" && pattern == "*" {
		pattern = ".+"
	} else if !isRegexp {
		pattern = regexp.QuoteMeta(pattern)
	}
	whole, err := regexp.Compile("^(?:" + pattern + ")$")
	values := fieldReader(p.of, strings.Split(found[1], "."))
	p.failed = p.failed || err != nil || values == nil
	negated := operator == "ne" || operator == "!="
	return func(r Resource) bool {
		return slices.ContainsFunc(values(reflect.ValueOf(r)), whole.MatchString) != negated
	}
}

// literal reads a value. An unquoted regexp may have spaces, and parentheses of its own.
func (p *filterParser) literal(isRegexp bool) string {
	var value strings.Builder
	quote, open, i := byte(0), 0, 0
	if p.rest != "" && (p.rest[0] == '"' || p.rest[0] == '\'') {
		quote, i = p.rest[0], 1
	}
	for ; i < len(p.rest); i++ {
		ch := p.rest[i]
		if ch == quote || quote == 0 && (ch == ')' && open == 0 || ch == ' ' && !isRegexp) {
			break
		}
		switch {
		case ch == '\\' && i+1 < len(p.rest):
			if i++; isRegexp {
				value.WriteByte(ch)
			}
		case ch == '(':
			open++
		case ch == ')':
			open--
		}
		value.WriteByte(p.rest[i])
	}
	p.rest = p.rest[i:]
	if quote == 0 {
		p.take("")
	}
	p.failed = p.failed || i == 0 || quote != 0 && !p.take(string(quote))
	return value.String()
}

// fieldReader returns a function that gives the values at a path of JSON names, or nil if the
// type has no such field.
func fieldReader(t reflect.Type, path []string) func(reflect.Value) []string {
	then := func(t reflect.Type, path []string, step func(reflect.Value) reflect.Value) func(reflect.Value) []string {
		inner := fieldReader(t, path)
		if inner == nil {
			return nil
		}
		return func(v reflect.Value) []string {
			if v = step(v); !v.IsValid() {
				return nil
			}
			return inner(v)
		}
	}
	switch kind := t.Kind(); {
	case kind == reflect.Pointer:
		return then(t.Elem(), path, reflect.Value.Elem)
	case kind == reflect.Map && len(path) == 1:
		return then(t.Elem(), nil, func(v reflect.Value) reflect.Value { return v.MapIndex(reflect.ValueOf(path[0])) })
	case kind == reflect.Struct && len(path) > 0:
		for _, f := range reflect.VisibleFields(t) {
			if name, _, _ := strings.Cut(f.Tag.Get("json"), ","); name == path[0] && name != "" && name != "-" {
				return then(f.Type, path[1:], func(v reflect.Value) reflect.Value {
					v, _ = v.FieldByIndexErr(f.Index) // invalid behind a nil pointer
					return v
				})
			}
		}
	case len(path) == 0 && (kind == reflect.String || kind == reflect.Int || kind == reflect.Bool):
		return func(v reflect.Value) []string { return []string{fmt.Sprint(v)} }
	}
	return nil
}
