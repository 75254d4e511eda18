package cli

import (
	"strings"
	"testing"
	"time"
)

func TestParseSince(t *testing.T) {
	now := time.Date(2027, 2, 1, 8, 0, 0, 0, time.FixedZone("", 3600))
	for text, want := range map[string]string{
		"":                     "0001-01-01T00:00:00Z",
		"90m":                  "2027-02-01T05:30:00Z",
		"2d":                   "2027-01-30T07:00:00Z",
		"2027-01-31":           "2027-01-30T23:00:00Z",
		"2027-01-31T22:00":     "2027-01-31T21:00:00Z",
		"2027-01-31 22:00:30":  "2027-01-31T21:00:30Z",
		"2027-01-31T22:00:00Z": "2027-01-31T22:00:00Z",
	} {
		if got, err := parseSince(text, now); err != nil || got.UTC().Format(time.RFC3339) != want {
			t.Errorf("%q gives %s, %v; want %s", text, got, err, want)
		}
	}
	for _, text := range []string{"12", "0", "0d", "-1h", "-2d", "d", "1.5d", "99999999d", "yesterday", "2027-02-30"} {
		if got, err := parseSince(text, now); err == nil || !strings.Contains(err.Error(), "such as 90m") {
			t.Errorf("%q gives %s, %v; want an error with examples", text, got, err)
		}
	}
}
