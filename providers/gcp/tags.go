package gcp

import (
	"encoding/json"
	"sync"
	"time"
)

// tags are kept as a JSON object in a resource's description, since most kinds have no labels. Any other description
// reads as no tags. Those that were read are shared between resources, and must not be changed.
type tags map[string]string

func (t tags) MarshalText() ([]byte, error) { return json.Marshal(map[string]string(t)) }

func (t *tags) UnmarshalText(text []byte) error {
	*t = descriptions.parse(text)
	return nil
}

// descriptionsLast is longer than the default --resync, whose listings read every description again.
const descriptionsLast = 10 * time.Minute

// descriptions lets resources with the same description share one map. Most parts of a balancer have the same, and a
// map for each would be much of the driver's memory.
var descriptions descriptionCache

type descriptionCache struct {
	mu sync.Mutex
	// parsed has what was read since began, and earlier what was read in the period before. So the descriptions of
	// deleted balancers are dropped, and the others keep the map that the listings hold.
	parsed, earlier map[string]tags
	began           time.Time
}

func (c *descriptionCache) parse(text []byte) tags {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.parsed == nil || time.Since(c.began) > descriptionsLast {
		c.parsed, c.earlier, c.began = map[string]tags{}, c.parsed, time.Now()
	}
	t, known := c.parsed[string(text)]
	if !known {
		if t, known = c.earlier[string(text)]; !known && json.Unmarshal(text, (*map[string]string)(&t)) != nil {
			return nil
		}
		delete(c.earlier, string(text))
		c.parsed[string(text)] = t
	}
	return t
}
