package status

import (
	"fmt"
	"slices"
	"time"

	"github.com/spanlb/spanlb/orchestrator/internal/command/render"
	"github.com/spanlb/spanlb/orchestrator/internal/command/snapshot"
	"github.com/spanlb/spanlb/orchestrator/internal/model/timeline"
	"github.com/spanlb/spanlb/regions/v1alpha1"
)

const (
	// A region flaps if it has turned unhealthy flapCount times within flapTime.
	flapCount, flapTime = 3, 10 * time.Minute
	// recordTime is far more than a new Service's history takes to appear.
	recordTime = time.Minute
)

// addRecorded adds the problems that only a Service's history shows.
func (c *collector) addRecorded(r *Region) {
	if r.Seen.Health == timeline.Backends && r.Seen.FailsProbes && r.DNS == "published" {
		r.DNS = "unhealthy"
		r.Problems = append(r.Problems, Problem{
			Warning, "FailsProbes", "no ready Pod is behind it, so the address fails the controller's probes",
			"see why with `kubectl get pods -n " + c.key.Namespace + "`",
		})
	} else if r.Seen.Health == timeline.Probes && r.DNS == "published" {
		r.DNS = "unhealthy"
		r.Problems = append(r.Problems, Problem{
			Warning, "FailsProbes", "the cloud reports healthy targets, but the address fails the controller's probes",
			"check the Pods, the cloud's status page, and what may block the port; `spanlb explain " + c.key.String() +
				"` probes from your machine",
		})
	}
	h, failures := c.Histories[c.key], 0
	for i := 0; h != nil && i < len(h.Entries); i++ {
		if e := h.Entries[i]; e.Event == timeline.Unhealthy && e.Region == r.Seen.Region &&
			time.Since(e.Time.Time) < flapTime {
			failures++
		}
	}
	if failures >= flapCount {
		r.Problems = append(r.Problems, Problem{
			Warning, "Flapping", fmt.Sprintf("it has turned unhealthy %d times in 10 minutes", failures),
			"`spanlb history " + c.key.String() + "` has each cause",
		})
	}
}

// unrecorded returns a note if histories are missing, since a dead region can then look healthy. cause is the error
// from reading them.
func (c *collector) unrecorded(keys []snapshot.Key, cause error) string {
	const effect = ", so a region that fails only the controller's probes looks healthy"
	due := func(rb *v1alpha1.RegionalBalancer) bool { return time.Since(rb.CreationTimestamp.Time) > recordTime }
	missing := slices.DeleteFunc(slices.Clone(keys), func(key snapshot.Key) bool {
		return c.Histories[key] != nil || !slices.ContainsFunc(c.Balancers[key], due)
	})
	switch {
	case len(missing) == 0:
		return ""
	case cause != nil:
		return "the history cannot be read" + effect + "; `spanlb history` says why"
	}
	return fmt.Sprintf("there is no history of %s, such as %s%s; see the controller's log",
		render.Count(len(missing), "Service"), missing[0], effect)
}
