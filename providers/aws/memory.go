package aws

import (
	"time"

	elbtypes "github.com/aws/aws-sdk-go-v2/service/elasticloadbalancingv2/types"

	"github.com/spanlb/spanlb/providers"
)

const (
	// readLag is how long AWS's reads may miss a new resource.
	readLag = 20 * time.Second
	// resumeWithin is how long the reads of a throttled call may be reused by the next one.
	resumeWithin = 30 * time.Second
)

// memory is what the driver remembers of one balancer between calls.
type memory struct {
	// staleAt is the time of the last error, call to Delete, or write that a listing would show. Only listings that are
	// newer can be believed.
	staleAt time.Time
	// snapshot is nil if the next call must read everything.
	snapshot *snapshot
	// details are the reads of the last call, if it was throttled.
	details *details
	// queued is set while the balancer waits for the budget to create it.
	queued bool
	// joinLater is set once AWS has refused to create the balancer in the backend group.
	joinLater bool
	// createdClassic is the kind of the last attempt to create the balancer.
	createdClassic bool
	// match is kept while an NLB is being provisioned, and for a Classic Load Balancer.
	match *match
	// provisioningSince is when AWS created the NLB.
	provisioningSince time.Time
	resolution        resolution
	last              providers.Outcome
	// members are those of a shared balancer, as the last call that served them left them.
	members map[providers.Owner]*member
	// backend has been the balancer's state since backendSince.
	backend      backendState
	backendSince time.Time
}

// details caches, by ARN, what AWS describes only for one resource at a time. The operation's writes update it. A
// balancer with many ports needs more of these reads than the request budget holds, so a throttled call leaves them to
// the next one.
type details struct {
	began, since time.Time
	// oldest is before began if some reads were taken from an earlier call.
	oldest       time.Time
	attributes   map[string]map[string]string
	listeners    map[string][]listener
	certificates map[string][]string
	targets      map[string]targetStates
	// recalled is set if it holds a snapshot's settings.
	recalled bool
	// created is set if the balancer has been created since everything was last read. All its parts are then new too.
	created bool
	// unusedName is a name that AWS has said no balancer has.
	unusedName string
	// unverified are the target groups that a create has returned and whose tags AWS has not shown yet, by name.
	unverified map[string]elbtypes.TargetGroup
}

func newDetails(since time.Time) *details {
	return &details{
		began: time.Now(), oldest: time.Now(), since: since,
		attributes: map[string]map[string]string{}, listeners: map[string][]listener{},
		certificates: map[string][]string{}, targets: map[string]targetStates{},
		unverified: map[string]elbtypes.TargetGroup{},
	}
}

// settings returns all but the targets, which change by themselves.
func (d *details) settings() *details {
	s := *d
	if s.targets = nil; len(s.unverified) == 0 {
		s.unverified = map[string]elbtypes.TargetGroup{} // An emptied map keeps its room.
	}
	return &s
}

// takeSettings goes on from what settings has returned.
func (d *details) takeSettings(from *details) {
	began, since, targets := d.began, d.since, d.targets
	*d = *from
	d.began, d.since, d.targets, d.recalled = began, since, targets, true
}

// take adds what another call has read of the chosen target groups and listeners, unless it is known already.
func (d *details) take(from *details, chosen func(arn string) bool) {
	d.oldest = earliest(d.oldest, from.oldest)
	takeMissing(d.attributes, from.attributes, chosen)
	takeMissing(d.certificates, from.certificates, chosen)
	takeMissing(d.targets, from.targets, chosen)
}

func takeMissing[V any](known, from map[string]V, chosen func(arn string) bool) {
	for arn, v := range from {
		if _, ok := known[arn]; !ok && chosen(arn) {
			known[arn] = v
		}
	}
}

// readOnce returns known[arn], and reads it first if it is missing.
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
