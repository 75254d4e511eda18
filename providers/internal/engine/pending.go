package engine

import (
	"maps"
	"strings"
	"time"

	"github.com/spanlb/spanlb/providers"
)

// TheBalancer is the part name of the balancer itself. A driver names the other parts.
const TheBalancer = "balancer"

// pendingCreate is a create whose resource no read has shown yet. It counts for Config.CreateLag.
type pendingCreate struct {
	at time.Time
	// succeeded is false if the request got no usable reply, so that the resource may or may not appear.
	succeeded bool
}

// RecordCreate takes the result of a request that creates a part. An error of KindRetry means that the request may
// still take effect, and other errors that it will not.
func (c *Call[M]) RecordCreate(part string, err error) {
	switch {
	case IsKind(err, providers.KindRetry), err == nil && c.config.ReadsLag:
		if c.pending == nil {
			c.pending = map[string]pendingCreate{}
		}
		c.pending[part] = pendingCreate{at: time.Now(), succeeded: err == nil}
	case err == nil:
		c.Seen(part)
	}
}

// Seen records that a read has shown a part, or that the part is deleted.
func (c *Call[M]) Seen(part string) { delete(c.pending, part) }

// SeenAll is Seen for every part whose name has the prefix.
func (c *Call[M]) SeenAll(prefix string) {
	maps.DeleteFunc(c.pending, func(part string, _ pendingCreate) bool { return strings.HasPrefix(part, prefix) })
}

// Pending reports whether a part may exist although no read has shown it.
func (c *Call[M]) Pending(part string) bool {
	create, ok := c.pending[part]
	return ok && time.Since(create.at) < c.config.CreateLag
}

// AwaitListed comes before a create. It returns Working if the part is known to exist, and reads do not show it yet.
func (c *Call[M]) AwaitListed(part, description string) error {
	if c.Pending(part) && c.pending[part].succeeded {
		return providers.Working(lookAgain, "waiting for the cloud to show %s", description)
	}
	return nil
}

// AwaitCreate comes before a part is reported as absent. It returns Working while the part is Pending.
func (c *Call[M]) AwaitCreate(part string) error {
	if c.Pending(part) {
		return providers.Working(lookAgain, "waiting to see what an earlier request has created")
	}
	return nil
}

// AwaitCreates is AwaitCreate for all parts.
func (c *Call[M]) AwaitCreates() error {
	for part := range c.pending {
		if err := c.AwaitCreate(part); err != nil {
			return err
		}
	}
	return nil
}
