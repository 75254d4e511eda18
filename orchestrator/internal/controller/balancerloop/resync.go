package balancerloop

import (
	"hash/crc32"
	"time"

	"k8s.io/apimachinery/pkg/types"

	"github.com/spanlb/spanlb/orchestrator/internal/controller/queue"
)

// A fleet of up to resyncBurst balancers is compared with the clouds at once. A larger one would keep the CPU from a
// change for seconds, so each further balancer adds resyncGap to the time over which a resync is spread.
const (
	resyncBurst = 500
	resyncGap   = 2500 * time.Microsecond
)

// resync compares a region's balancers, or all of the account's for "", with a fresh listing.
func (l *Loop) resync(account, region string) {
	fleet := l.View.Balancers.Len()
	for _, rb := range l.View.Balancers.OfAccount(account) {
		if region == "" || rb.Spec.Region == region {
			time.AfterFunc(resyncDelay(rb.UID, fleet, l.Resync), func() { l.add(rb, queue.Routine) })
		}
	}
}

// resyncDelay is the same at each resync, and ends before the next, so a balancer is still compared once in each.
func resyncDelay(balancer types.UID, fleet int, interval time.Duration) time.Duration {
	spread := min(time.Duration(max(fleet-resyncBurst, 0))*resyncGap, interval*4/5)
	return spread / 1000 * time.Duration(crc32.ChecksumIEEE([]byte(balancer))%1000)
}
