package aws

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"
)

func sortedKeys[K cmp.Ordered, V any](m map[K]V) []K { return slices.Sorted(maps.Keys(m)) }

// value dereferences one of the SDK's optional fields. It returns the zero value for nil.
func value[T any](p *T) (v T) {
	if p != nil {
		v = *p
	}
	return v
}

// optional returns a pointer for one of the SDK's optional fields, or nil if v is zero.
func optional[T comparable](v T) *T {
	var zero T
	if v == zero {
		return nil
	}
	return &v
}

func where[T any](all []T, keep func(T) bool) (kept []T) {
	for _, v := range all {
		if keep(v) {
			kept = append(kept, v)
		}
	}
	return kept
}

func each[T, U any](all []T, f func(T) U) (out []U) {
	out = slices.Grow(out, len(all))
	for _, v := range all {
		out = append(out, f(v))
	}
	return out
}

// first returns the first element that matches, or the zero value.
func first[T any](all []T, match func(T) bool) (v T) {
	if i := slices.IndexFunc(all, match); i >= 0 {
		v = all[i]
	}
	return v
}

// joinNames lists a few names for a message, in a stable order.
func joinNames(names []string) string {
	const most = 10
	names = slices.Compact(slices.Sorted(slices.Values(names)))
	if len(names) > most {
		return fmt.Sprintf("%s and %d more", strings.Join(names[:most], ", "), len(names)-most)
	}
	return strings.Join(names, ", ")
}

func without[T comparable](all, others []T) []T {
	return where(all, func(v T) bool { return !slices.Contains(others, v) })
}

func firstNonEmpty[T any](lists ...[]T) []T {
	return first(lists, func(list []T) bool { return len(list) > 0 })
}
