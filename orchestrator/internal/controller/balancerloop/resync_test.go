package balancerloop

import (
	"fmt"
	"slices"
	"testing"
	"time"

	"k8s.io/apimachinery/pkg/types"
)

func TestOnlyALargeFleetsResyncIsSpread(t *testing.T) {
	for fleet, seconds := range map[int]int{500: 1, 4500: 10, 20_000: 48, 100_000: 48} {
		var perSecond [60]int
		for i := range fleet {
			perSecond[resyncDelay(types.UID(fmt.Sprint("uid-", i)), fleet, time.Minute)/time.Second]++
		}
		if took, most := slices.Index(perSecond[:], 0), slices.Max(perSecond[:]); took != seconds ||
			most > fleet/seconds*5/4 {
			t.Errorf("%d balancers take %d s, and up to %d a second; want an even %d s", fleet, took, most, seconds)
		}
	}
}
