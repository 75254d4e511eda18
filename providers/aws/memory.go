package aws

import (
	"time"

	elbtypes "github.com/aws/aws-sdk-go-v2/service/elasticloadbalancingv2/types"

	"github.com/spanlb/spanlb/providers"
)

const (
	// readLag is how long AWS's reads may miss a new resource.
	readLag = 20 * time.Second
	// resumeWithin is how long the reads of an interrupted call stay good.
	resumeWithin = 30 * time.Second
)

// memory is what one balancer's last calls leave to the next.
type memory struct {
	// staleAt is when the shared listings last went out of date for this balancer.
	staleAt time.Time
	// details are those of a pass that the request budget cut short.
	details *details
	// queued is set while the balancer waits for the budget to create it.
	queued bool
	// provisioningWait is set while there is only AWS's provisioning to wait for.
	provisioningWait *provisioningWait
	last             providers.Outcome
}

// details holds the reads that AWS offers for one resource at a time, by ARN,
// with the pass's writes laid over them. A balancer with many ports needs more
// of them than the request budget holds, so they outlive a throttled pass.
type details struct {
	began, since time.Time
	attributes   map[string]map[string]string
	listeners    map[string][]elbtypes.Listener
	certificates map[string][]string
	targets      map[string]targetStates
}

func newDetails(since time.Time) *details {
	return &details{
		began: time.Now(), since: since,
		attributes: map[string]map[string]string{}, listeners: map[string][]elbtypes.Listener{},
		certificates: map[string][]string{}, targets: map[string]targetStates{},
	}
}

// readOnce returns a detail, reading it if this is the first time that it is asked for.
func readOnce[V any](known map[string]V, arn string, read func() (V, error)) (V, error) {
	if v, ok := known[arn]; ok {
		return v, nil
	}
	v, err := read()
	if err == nil {
		known[arn] = v
	}
	return v, err
}
