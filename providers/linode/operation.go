package linode

import (
	"context"
	"strconv"
	"time"

	"github.com/spanlb/spanlb/providers"
	"github.com/spanlb/spanlb/providers/internal/engine"
	"github.com/spanlb/spanlb/providers/internal/sharing"
)

// operation is one call of Ensure or Delete.
type operation struct {
	*engine.Call[memory]
	*driver
	region  providers.RegionSettings
	started time.Time
	// share is the shareClock's reading at the start.
	share float64
	// since is the earliest time at which a cached balancer or firewall may have been read.
	since time.Time
	// digest is the spec's trafficDigest.
	digest uint64
	// trafficChanged is set if the nodes or ports differ from the last call's. healthPoll is set if the call only
	// checks whether the targets are healthy yet.
	trafficChanged, healthPoll bool

	balancer *balancer
	// ownerConfirmed is set once this call has read the balancer's tags by its id.
	ownerConfirmed bool
	// tooOpen is set if the balancer lacks the firewall that it must have.
	tooOpen bool
	// members has one entry for a balancer that is not shared. chosen is set once their targets are chosen.
	members []*member
	chosen  bool
	out     providers.Outcome
}

const (
	// maxCacheAge is how old a cached balancer or firewall may be in a health poll. A listing before a create may be
	// as old for each of its pages.
	maxCacheAge = 10 * time.Second
	// healthPollTime is how long after a change or an audit the calls that wait for health count as polls.
	healthPollTime = 30 * time.Second
)

func (d *driver) start(call *engine.Call[memory]) (engine.Operation[foundBalancer], error) {
	spec, last := call.Spec, call.Memory
	op := &operation{
		Call: call, driver: d, region: d.account.Region(spec.Owner.Region),
		started: time.Now(), share: d.clock.share(d.Balancers()), since: spec.Since, digest: trafficDigest(spec),
	}
	if last.number == 0 {
		last.number, last.firstDigest = d.numbered.Add(1), op.digest
	}
	for _, m := range sharing.Members(spec) {
		op.members = append(op.members, &member{Spec: m})
	}
	op.trafficChanged = op.digest != last.digest
	op.healthPoll = call.Serving() && last.awaitingHealth && !op.trafficChanged &&
		min(op.started.Sub(last.auditedAt), op.started.Sub(last.changedAt)) < healthPollTime
	switch {
	case op.healthPoll:
		op.since = earlier(spec.Since, op.started.Add(-maxCacheAge))
		return op, d.limits.general.requireMoreThan(lowReserve)
	case call.Deleting && spec.ID == "":
		op.since = op.started // Only a new listing can show that there is no balancer.
	}
	return op, nil
}

func (op *operation) Steps() []engine.Step {
	if !op.Serving() {
		return []engine.Step{op.readConfigs, op.removeBackends, op.syncBalancer}
	}
	return []engine.Step{
		op.syncBalancer, op.readConfigs, op.removeOthersPorts, op.Deferring(op.syncFirewall), op.closeIfTooOpen,
		op.closeMembers, op.syncConfigs,
	}
}

// closeIfTooOpen removes the targets, and ends the call, if the firewall lets in more than the spec allows.
func (op *operation) closeIfTooOpen(ctx context.Context) error {
	op.out.AccessApplied = op.Deferred() == nil
	if op.tooOpen = op.tooOpen || op.Spec.KeepClosed && !op.out.AccessApplied; !op.tooOpen {
		return nil
	}
	if err := op.removeBackends(ctx); err != nil {
		return err
	}
	op.out.Closed = true
	return engine.ErrDone
}

func (op *operation) Report(error) providers.Outcome {
	if op.balancer != nil {
		op.describeBalancer()
	}
	op.out.Warnings = op.Warnings
	return op.out
}

func (op *operation) describeBalancer() {
	op.out.Balancer = op.balancer.describe(publishesIPv6(op.Spec, op.region))
	if op.tooOpen {
		op.out.Addresses = nil
	}
	for _, r := range op.Spec.Reserved {
		if r.Prefix.Addr() == op.balancer.ipv4 {
			op.out.Holds = append(op.out.Holds, r)
		} else {
			op.Warnf(providers.ReasonAddressUnavailable,
				"the NodeBalancer has address %s and cannot change to %s; that takes a new balancer",
				op.balancer.ipv4, r.Prefix.Addr())
		}
	}
	op.reportMembers()
}

func (op *operation) End(err error) error {
	switch {
	case isNotFound(err) && !op.Deleting:
		// Someone else has removed a part, so the next call reads everything again.
		op.Memory.readAt = time.Time{}
		op.balancers.Doubt(strconv.Itoa(op.Memory.id))
		problem := providers.AsError(err).Problem
		return &providers.Error{Kind: providers.KindWorking, After: time.Second, Cause: err, Problem: problem}
	case err != nil:
	case op.Deleting:
		op.ranges.release(op.Spec.Owner)
	case op.Spec.Mode == providers.Preserve:
		op.Forget()
	default:
		if op.trafficChanged {
			op.Memory.changedAt = op.started
		}
		op.Memory.digest, op.Memory.awaitingHealth = op.digest, op.out.Healthy < op.out.Targets
	}
	return err
}

func earlier(a, b time.Time) time.Time {
	if a.Before(b) {
		return a
	}
	return b
}
