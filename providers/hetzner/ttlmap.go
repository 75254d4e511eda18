package hetzner

import (
	"cmp"
	"maps"
	"slices"
	"sync"
	"time"
)

// ttlMap is a map whose entries expire after ttl. It is safe for concurrent use.
type ttlMap[K comparable, V any] struct {
	ttl time.Duration

	mu     sync.Mutex
	values map[K]ttlEntry[V]
	swept  time.Time
}

type ttlEntry[V any] struct {
	value V
	at    time.Time
}

func (m *ttlMap[K, V]) get(key K) (value V, ok bool) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if d, found := m.values[key]; found && time.Since(d.at) < m.ttl {
		return d.value, true
	}
	return value, false
}

func (m *ttlMap[K, V]) has(key K) bool {
	_, ok := m.get(key)
	return ok
}

func (m *ttlMap[K, V]) put(key K, value V) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.values == nil {
		m.values = map[K]ttlEntry[V]{}
	}
	now := time.Now()
	if now.Sub(m.swept) > m.ttl {
		maps.DeleteFunc(m.values, func(_ K, d ttlEntry[V]) bool { return now.Sub(d.at) >= m.ttl })
		m.swept = now
	}
	m.values[key] = ttlEntry[V]{value, now}
}

func (m *ttlMap[K, V]) forget(key K) {
	m.mu.Lock()
	defer m.mu.Unlock()
	delete(m.values, key)
}

func sortedKeys[K cmp.Ordered, V any](m map[K]V) []K { return slices.Sorted(maps.Keys(m)) }
