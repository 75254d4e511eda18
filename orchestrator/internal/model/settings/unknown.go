package settings

import (
	"maps"
	"slices"
	"strings"

	"github.com/spanlb/spanlb/providers"
)

// maxUnknown bounds the work that one Service's stray keys can cause.
const maxUnknown = 10

func (c *Catalog) unknownKeys(annotations map[string]string) []providers.Problem {
	var warnings []providers.Problem
	for _, key := range slices.Sorted(maps.Keys(annotations)) {
		table := c.tableFor(key).For(annotations)
		if _, declared := table.Find(key); table != nil && !declared && len(warnings) < maxUnknown && !c.declares(key) {
			warnings = append(warnings, c.unknownKey(table, key))
		}
	}
	return warnings
}

func (c *Catalog) unknownKey(table providers.Table, key string) providers.Problem {
	for _, name := range c.reads {
		// Such a key is no typo, so the nearest one would mislead.
		if advice, ok := c.Clouds[name].Inapplicable[key]; ok {
			return providers.Problemf(ReasonUnknownAnnotation, "%s has no effect: %s", key, advice)
		}
	}
	return providers.Problemf(ReasonUnknownAnnotation,
		"%s is not a known annotation and has no effect; did you mean %s?", key, Nearest(table, key))
}

func (c *Catalog) declares(key string) bool {
	_, ok := Portable.Find(key)
	return ok || slices.ContainsFunc(c.reads, func(name string) bool {
		_, ok := c.Clouds[name].Annotations.Find(key)
		return ok
	})
}

// tableFor returns the declarations that share a key's prefix, or nil.
func (c *Catalog) tableFor(key string) providers.Table {
	key = strings.ToLower(key)
	if strings.HasPrefix(key, prefix) {
		return Portable
	}
	for _, name := range c.reads {
		isPrefix := func(p string) bool { return strings.HasPrefix(key, p) }
		if cloud := c.Clouds[name]; slices.ContainsFunc(cloud.Prefixes, isPrefix) {
			return cloud.Annotations
		}
	}
	return nil
}

// Nearest returns the declared key with the smallest edit distance to key.
func Nearest(table providers.Table, key string) string {
	nearest, least := "", -1
	for _, d := range table {
		if n := editDistance(strings.ToLower(key), strings.ToLower(d.Key)); least < 0 || n < least {
			nearest, least = d.Key, n
		}
	}
	return nearest
}

// editDistance is the Levenshtein distance.
func editDistance(a, b string) int {
	row := make([]int, len(b)+1)
	for j := range row {
		row[j] = j
	}
	for i := range len(a) {
		diagonal := row[0]
		row[0] = i + 1
		for j := range len(b) {
			if a[i] != b[j] {
				diagonal++
			}
			diagonal, row[j+1] = row[j+1], min(diagonal, row[j]+1, row[j+1]+1)
		}
	}
	return row[len(b)]
}
