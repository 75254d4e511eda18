package lab

import (
	"fmt"
	"slices"
	"strings"
	"sync"
	"time"
)

// Journal is what happened in a lab, for the report of a failure.
type Journal struct {
	mu         sync.Mutex
	lines      []string
	violations []string
}

const stamp = "15:04:05.000 "

// Note adds a line.
func (j *Journal) Note(format string, args ...any) {
	j.mu.Lock()
	defer j.mu.Unlock()
	j.lines = append(j.lines, time.Now().Format(stamp)+fmt.Sprintf(format, args...))
}

// Violate records something that must never happen.
func (j *Journal) Violate(format string, args ...any) {
	text := fmt.Sprintf(format, args...)
	j.mu.Lock()
	defer j.mu.Unlock()
	if !slices.Contains(j.violations, text) {
		j.violations = append(j.violations, text)
		j.lines = append(j.lines, time.Now().Format(stamp)+"VIOLATION "+text)
	}
}

// Violations returns the messages given to Violate.
func (j *Journal) Violations() []string {
	j.mu.Lock()
	defer j.mu.Unlock()
	return slices.Clone(j.violations)
}

// Timeline merges the journal with the clouds' log of writes.
func (l *Lab) Timeline() string {
	l.Journal.mu.Lock()
	lines := slices.Clone(l.Journal.lines)
	l.Journal.mu.Unlock()
	for _, w := range l.World.Writes() {
		lines = append(lines, fmt.Sprintf("%s    %s %s %s %s: status %d, committed %t",
			w.Time.Format(stamp), w.Provider, w.Region, w.Operation, w.Path, w.Status, w.Committed))
	}
	slices.SortStableFunc(lines, func(a, b string) int { return strings.Compare(a[:len(stamp)], b[:len(stamp)]) })
	return strings.Join(lines, "\n")
}
