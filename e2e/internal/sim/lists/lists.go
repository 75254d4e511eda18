// Package lists has the slice functions that the simulators need and package
// slices lacks. None of them changes its argument.
package lists

import "slices"

// Map converts each item. The result is never nil, so in JSON it is never null.
func Map[T, U any](items []T, convert func(T) U) []U {
	out := make([]U, len(items))
	for i, item := range items {
		out[i] = convert(item)
	}
	return out
}

// TryMap is Map for a conversion that can fail. It stops at the first error.
func TryMap[T, U any](items []T, convert func(T) (U, error)) ([]U, error) {
	var out []U
	for _, item := range items {
		converted, err := convert(item)
		if err != nil {
			return nil, err
		}
		out = append(out, converted)
	}
	return out, nil
}

// Filter returns the items that match, or nil if none does.
func Filter[T any](items []T, match func(T) bool) []T {
	var out []T
	for _, item := range items {
		if match(item) {
			out = append(out, item)
		}
	}
	return out
}

// Count returns how many items match.
func Count[T any](items []T, match func(T) bool) (n int) {
	for _, item := range items {
		if match(item) {
			n++
		}
	}
	return n
}

// Find returns the first item that matches, or the zero value.
func Find[T any](items []T, match func(T) bool) (found T) {
	if i := slices.IndexFunc(items, match); i >= 0 {
		found = items[i]
	}
	return found
}

// Without returns the items that differ from unwanted.
func Without[T comparable](items []T, unwanted T) []T {
	return Filter(items, func(item T) bool { return item != unwanted })
}
