// Package problems writes a Service's problems into its conditions and reads
// them back. A refused region has no RegionalBalancer, so the Service's
// conditions are the only place where `spanlb status` can find it.
package problems

import (
	"regexp"
	"slices"
	"strings"

	"github.com/spanlb/spanlb/orchestrator/internal/escape"
	"github.com/spanlb/spanlb/providers"
	"github.com/spanlb/spanlb/regions"
)

// maxMessage is well within the 32 KiB that the API server allows in a condition.
const maxMessage = 8000

// Problem is something wrong with a Service, or with one region of it.
type Problem struct {
	// Region is zero for a problem of the whole Service.
	Region regions.Region
	providers.Problem
}

// String gives the message as one line, after the region if there is one.
func (p Problem) String() string {
	if p.Region == (regions.Region{}) {
		return escape.Text(p.Message)
	}
	return escape.Text(p.Region.String() + ": " + p.Message)
}

var (
	// A provider's name has no dot, so an annotation's key does not match.
	regionPrefix = regexp.MustCompile(`^([a-z0-9_-]+)/([a-z0-9._-]+): (.*)$`)
	reasonSuffix = regexp.MustCompile(`^(.*) \(([A-Z]\w*)\)$`)
)

// Format returns a condition's reason and message for one or more problems.
// Each gets a line. A condition has room for only the first one's reason, so
// the other lines end with theirs in parentheses.
func Format(all []Problem) (reason, message string) {
	var lines []string
	for i, p := range distinct(all) {
		line := p.String()
		if withReason := line + " (" + p.Reason + ")"; i > 0 && reasonSuffix.MatchString(withReason) {
			line = withReason
		}
		lines = append(lines, line)
	}
	return all[0].Reason, escape.Clip(strings.Join(lines, "\n"), maxMessage)
}

// Parse is the inverse of Format. A problem's Reason is empty if its line was
// clipped, or was written by a release that gave only the first reason.
func Parse(reason, message string) []Problem {
	var all []Problem
	for i, line := range strings.Split(message, "\n") {
		p := Problem{Problem: providers.Problem{Message: line}}
		if i == 0 {
			p.Reason = reason
		} else if parts := reasonSuffix.FindStringSubmatch(line); parts != nil {
			p.Message, p.Reason = parts[1], parts[2]
		}
		if parts := regionPrefix.FindStringSubmatch(p.Message); parts != nil {
			p.Region, p.Message = regions.Region{Provider: parts[1], Name: parts[2]}, parts[3]
		}
		all = append(all, p)
	}
	return all
}

// Join puts problems on one line, for an event.
func Join(all []Problem) string {
	var texts []string
	for _, p := range distinct(all) {
		texts = append(texts, p.String())
	}
	return strings.Join(texts, "; ")
}

// distinct drops each problem that has the same text as an earlier one.
func distinct(all []Problem) []Problem {
	seen := map[string]bool{}
	return slices.DeleteFunc(slices.Clone(all), func(p Problem) bool {
		repeated := seen[p.String()]
		seen[p.String()] = true
		return repeated
	})
}
