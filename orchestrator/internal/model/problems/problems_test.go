package problems_test

import (
	"slices"
	"strings"
	"testing"

	"github.com/spanlb/spanlb/orchestrator/internal/model/problems"
	"github.com/spanlb/spanlb/providers"
	"github.com/spanlb/spanlb/regions"
)

func problem(region, reason, message string) problems.Problem {
	provider, name, _ := strings.Cut(region, "/")
	return problems.Problem{
		Region:  regions.Region{Provider: provider, Name: name},
		Problem: providers.Problem{Reason: reason, Message: message},
	}
}

func want(t *testing.T, got []problems.Problem, want ...problems.Problem) {
	t.Helper()
	if !slices.Equal(got, want) {
		t.Errorf("got %#v\nwant %#v", got, want)
	}
}

func TestParseUndoesFormat(t *testing.T) {
	all := []problems.Problem{
		problem("red/north", "UnsupportedProtocol", "only TCP"),
		problem("blue/eu_west.1", "NoAccount", "red/north: a region inside the message"),
		problem("", "InvalidAnnotation", `spanlb.dev/internal: bad value "maybe"`),
		problem("red/south", "CloudRejected", "the cloud says no (AccessDenied)"),
		problem("", "NodeSkipped", ""),
	}
	for i := range all {
		rotated := slices.Concat(all[i:], all[:i])
		want(t, problems.Parse(problems.Format(rotated)), rotated...)
	}
}

func TestFormatKeepsOneLineForEachProblem(t *testing.T) {
	first, second := problem("red/north", "First", "a"), problem("", "Second", "b\nred/south: c")
	reason, message := problems.Format([]problems.Problem{first, second, first})
	if reason != "First" || message != "red/north: a\n"+`b\nred/south: c (Second)` {
		t.Errorf("got reason %q and message %q", reason, message)
	}
}

func TestParseReadsLinesWithoutAReason(t *testing.T) {
	want(t, problems.Parse("First", "red/north: a\nblue/south: b (not a reason)"),
		problem("red/north", "First", "a"), problem("blue/south", "", "b (not a reason)"))

	long := []problems.Problem{problem("", "First", "a"), problem("red/north", "Second", strings.Repeat("x", 40_000))}
	got := problems.Parse(problems.Format(long))
	if last := got[len(got)-1]; len(last.Message) > 8000 || last.Region != long[1].Region || last.Reason != "" {
		t.Errorf("a clipped line has %d bytes, region %s and reason %q", len(last.Message), last.Region, last.Reason)
	}
}
