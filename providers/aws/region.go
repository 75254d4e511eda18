package aws

import (
	"context"
	"net"
	"slices"
	"sync"
	"time"

	elbtypes "github.com/aws/aws-sdk-go-v2/service/elasticloadbalancingv2/types"

	"github.com/spanlb/spanlb/providers"
	"github.com/spanlb/spanlb/providers/internal/listing"
)

// region is one region's client, and the listings that its balancers share.
type region struct {
	name     string
	settings providers.RegionSettings
	api      *client
	resolver *net.Resolver

	balancers      *listing.Cache[elbtypes.LoadBalancer]
	classics       *listing.Cache[elbtypes.LoadBalancer]
	targetGroups   *listing.Cache[elbtypes.TargetGroup]
	securityGroups *listing.Cache[securityGroup]
	subnets        *listing.Cache[subnet]
	instances      *listing.Cache[instance]
	// podInterfaces is by VPC.
	podInterfaces *listing.Group[string, podInterface]
	tags          tagIndex
	ownership     derived[ownership]
	looseGroups   derived[[]elbtypes.TargetGroup]
	fleetFacts    derived[fleet]
	// opened is when the driver first used the region.
	opened time.Time

	mu sync.Mutex
	// neededRules holds the node rules that each balancer needs. The key is the balancer's ruleDescription.
	neededRules map[string]map[nodeRule]bool
	// sharedWrites holds when a backend group, or a rule that admits one, was created.
	sharedWrites map[string]time.Time
	// waiting has the owners that wait for requests to create an NLB, and creating when one got its turn to.
	waiting  map[providers.Owner]bool
	creating map[providers.Owner]time.Time
	// interrupted is when the last List began, if it was throttled.
	interrupted time.Time
}

func newRegion(name, endpoint string, settings providers.RegionSettings, api *client) *region {
	return &region{
		name: name, settings: settings, api: api, resolver: newResolver(dnsServer.Get(settings.Options), endpoint),
		balancers:      listing.New(balancerSource(api)),
		classics:       listing.New(classicSource(api, name)),
		targetGroups:   listing.New(targetGroupSource(api)),
		securityGroups: listing.New(securityGroupSource(api)),
		subnets:        listing.New(subnetSource(api)),
		instances:      listing.New(instanceSource(api)),
		podInterfaces: listing.NewGroup(func(vpc string) listing.Source[podInterface] {
			return podInterfaceSource(api, vpc)
		}),
		tags:         tagIndex{api: api, entries: map[string]tagEntry{}},
		neededRules:  map[string]map[nodeRule]bool{},
		sharedWrites: map[string]time.Time{},
		waiting:      map[providers.Owner]bool{},
		creating:     map[providers.Owner]time.Time{},
		opened:       time.Now(),
	}
}

func listAll[V any](ctx context.Context, cache *listing.Cache[V], since time.Time) ([]V, error) {
	if err := cache.Sync(ctx, since); err != nil {
		return nil, err
	}
	return cache.All(), nil
}

func lookup[V any](cache *listing.Cache[V], key string) []V {
	return each(cache.Find(key), func(e listing.Entry[V]) V { return e.Value })
}

func latest(times ...time.Time) time.Time { return slices.MaxFunc(times, time.Time.Compare) }

func earliest(times ...time.Time) time.Time { return slices.MinFunc(times, time.Time.Compare) }
