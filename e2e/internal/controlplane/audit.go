package controlplane

import (
	"encoding/json"
	"errors"
	"io"
	"math"
	"os"
	"path"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/spanlb/spanlb/e2e/internal/build"
)

const auditLog = "audit.log"

// AuditEvent is one request to the API server.
type AuditEvent struct {
	User           struct{ Username string }
	Verb           string
	ObjectRef      struct{ APIGroup, Resource, Subresource string }
	ResponseStatus metav1.Status
}

// Resource reads as in an RBAC rule: "services" or "services/status".
func (e AuditEvent) Resource() string {
	return path.Join(e.ObjectRef.Resource, e.ObjectRef.Subresource)
}

func (c *ControlPlane) prepareAudit() error {
	if c.opts.AuditRule == "" {
		return nil
	}
	// The size is so large because a rotation would invalidate the callers' offsets.
	audit := []string{"--audit-policy-file=audit.yaml", "--audit-log-path=" + auditLog, "--audit-log-maxsize=100000"}
	c.opts.APIServerArgs = append(audit, c.opts.APIServerArgs...)
	policy := build.YAML("audit.k8s.io/v1", "Policy", "sandbox", "",
		"omitStages: [RequestReceived]\nrules: [{level: Metadata, "+c.opts.AuditRule+"}]")
	return errors.Join(
		os.WriteFile(c.file("audit.yaml"), []byte(policy), 0o600), os.WriteFile(c.file(auditLog), nil, 0o600))
}

// AuditEnd returns the offset at which the next event will be logged.
func (c *ControlPlane) AuditEnd() int64 {
	info, err := os.Stat(c.file(auditLog))
	if err != nil {
		return 0
	}
	return info.Size()
}

// Audit returns the events from an offset of the log, and the offset that follows them.
func (c *ControlPlane) Audit(offset int64) (events []AuditEvent, next int64, _ error) {
	log, err := os.Open(c.file(auditLog))
	if err != nil {
		return nil, offset, err
	}
	defer log.Close()
	for lines := json.NewDecoder(io.NewSectionReader(log, offset, math.MaxInt64-offset)); ; {
		var event AuditEvent
		next = offset + lines.InputOffset()
		// The last line may still be being written.
		if err := lines.Decode(&event); errors.Is(err, io.EOF) || errors.Is(err, io.ErrUnexpectedEOF) {
			return events, next, nil
		} else if err != nil {
			return nil, offset, err
		}
		events = append(events, event)
	}
}
