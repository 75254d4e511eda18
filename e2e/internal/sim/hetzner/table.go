package hetzner

import (
	"cmp"
	"maps"
	"slices"
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/util/validation"

	"github.com/spanlb/spanlb/e2e/internal/sim/lists"
)

// Meta is what every resource has. When seeding, leave ID and Created out.
type Meta struct {
	ID      int64             `json:"id"`
	Name    string            `json:"name"`
	Labels  map[string]string `json:"labels"`
	Created time.Time         `json:"created"`
}

func (m *Meta) meta() *Meta { return m }

// clone returns a copy whose Labels are never nil, since nil would be sent as null.
func (m *Meta) clone() Meta {
	copied := *m
	copied.Labels = map[string]string{}
	maps.Copy(copied.Labels, m.Labels)
	return copied
}

// initMeta gives a new resource its id and creation time.
func (c *Cloud) initMeta(m *Meta) {
	*m = m.clone()
	m.ID, m.Created = int64(c.base.NextID()), time.Now().UTC()
}

type resource interface{ meta() *Meta }

// table holds resources in the order of their ids.
type table[T resource] []T

func (t table[T]) search(id int64) (int, bool) {
	return slices.BinarySearchFunc(t, id, func(r T, id int64) int { return cmp.Compare(r.meta().ID, id) })
}

// get returns nil if there is no such resource.
func (t table[T]) get(id int64) (found T) {
	if i, ok := t.search(id); ok {
		found = t[i]
	}
	return found
}

// named returns nil if there is no such resource.
func (t table[T]) named(name string) T {
	return lists.Find(t, func(r T) bool { return r.meta().Name == name })
}

func (t *table[T]) put(r T) {
	if i, ok := t.search(r.meta().ID); ok {
		(*t)[i] = r
	} else {
		*t = slices.Insert(*t, i, r)
	}
}

func (t *table[T]) remove(id int64) {
	if i, ok := t.search(id); ok {
		*t = slices.Delete(*t, i, i+1)
	}
}

// validateMeta checks the name and labels that a resource is to have.
func (t table[T]) validateMeta(m *Meta) error {
	n := len([]rune(m.Name))
	if n < 1 || n > 128 || strings.TrimSpace(m.Name) != m.Name || strings.Contains(m.Name, "\n") {
		return invalid("name", "must be 1 to 128 characters, with no whitespace at either end")
	}
	for key, value := range m.Labels {
		if strings.HasPrefix(key, "hetzner.cloud/") {
			return invalid("labels", "the prefix hetzner.cloud/ is reserved")
		}
		if len(validation.IsQualifiedName(key))+len(validation.IsValidLabelValue(value)) > 0 {
			return invalid("labels", "label %q is not correctly formatted", key)
		}
	}
	if slices.ContainsFunc(t, func(r T) bool { return r.meta().Name == m.Name && r.meta().ID != m.ID }) {
		err := fail("uniqueness_error", "name is already used")
		err.Details = &errorDetails{Fields: []fieldError{{Name: "name"}}}
		return err
	}
	return nil
}

// updateMeta serves a PUT, which replaces the name, all the labels, or both.
func (t table[T]) updateMeta(m *Meta, r *request) error {
	var in struct {
		Name   *string           `json:"name"`
		Labels map[string]string `json:"labels"`
	}
	if err := decode(r.body, &in); err != nil {
		return err
	}
	next := *m
	if in.Name != nil {
		next.Name = *in.Name
	}
	if in.Labels != nil {
		next.Labels = in.Labels
	}
	if err := t.validateMeta(&next); err != nil {
		return err
	}
	*m = next
	return nil
}
