// Package kinds builds the kinds of annotation values that drivers need beyond those of package providers.
package kinds

import (
	"errors"
	"net/netip"
	"regexp"

	"github.com/spanlb/spanlb/providers"
)

// Refine returns a kind that passes each parsed value through refine, which can refuse or normalize it.
func Refine[T any](kind providers.Kind[T], name string, refine func(T) (T, error)) providers.Kind[T] {
	return providers.Kind[T]{Name: name, Format: kind.Format, Parse: func(s string) (T, error) {
		v, err := kind.Parse(s)
		if err != nil {
			return v, err
		}
		return refine(v)
	}}
}

// Check returns a kind that accepts only the values that pass check.
func Check[T any](kind providers.Kind[T], name string, check func(T) error) providers.Kind[T] {
	return Refine(kind, name, func(v T) (T, error) { return v, check(v) })
}

// Require returns an error with this text unless ok is true.
func Require(ok bool, problem string) error {
	if ok {
		return nil
	}
	return errors.New(problem)
}

// Matching is text of at most maxLength characters that matches a regular expression from start to end.
func Matching(name string, maxLength int, pattern string) providers.Kind[string] {
	re := regexp.MustCompile("^(?:" + pattern + ")$")
	return Check(providers.Text(maxLength), name, func(s string) error {
		return Require(re.MatchString(s), "not of that form")
	})
}

// IPv4 is an IPv4 address.
func IPv4() providers.Kind[netip.Addr] {
	return Check(providers.IP(), "an IPv4 address", func(ip netip.Addr) error { return Require(ip.Is4(), "not IPv4") })
}
