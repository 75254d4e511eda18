package aws

import (
	"cmp"
	"net/netip"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/spanlb/spanlb/e2e/internal/sim/lists"
)

const allZones = "all"

var (
	instanceID    = regexp.MustCompile(`^i-[0-9a-f]{8}([0-9a-f]{9})?$`)
	quicServerID  = regexp.MustCompile(`^0x[0-9a-f]{16}$`)
	sharedAddress = netip.MustParsePrefix("100.64.0.0/10")
)

func (t *Target) key() string { return t.ID + "/" + strconv.Itoa(t.Port) }

func (t *Target) draining() bool { return !t.Drained.IsZero() }

func (g *TargetGroup) target(like *Target) *Target {
	return lists.Find(g.Targets, func(t *Target) bool { return t.ID == like.ID && t.Port == like.Port })
}

func (c *call) parseTargets(g *TargetGroup) ([]*Target, error) {
	list := c.list("Targets")
	if len(list) == 0 || len(list) > c.cloud.limits.TargetsPerCall {
		return nil, validation("Between 1 and %d targets must be specified", c.cloud.limits.TargetsPerCall)
	}
	return lists.TryMap(list, func(q query) (*Target, error) {
		port, err := q.intIn("Port", g.Port, 1, 65535)
		t := &Target{ID: q.str("Id"), Port: port, Zone: q.str("AvailabilityZone"), QUICServerID: q.str("QuicServerId")}
		addr, _ := netip.ParseAddr(t.ID)
		switch {
		case g.TargetType == targetInstance && !instanceID.MatchString(t.ID):
			err = validation("Instance ID '%s' is not valid", t.ID)
		case g.TargetType == targetInstance && t.Zone != "":
			err = validation("You cannot specify an Availability Zone for a target of type 'instance'")
		case g.TargetType == targetInstance:
		case !addr.IsValid() || addr.Is6() != (g.IPAddressType == "ipv6"):
			err = validation("The IP address '%s' is not a valid %s address", t.ID, g.IPAddressType)
		default:
			t.ID = addr.String()
		}
		return t, err
	})
}

// resolveZone sets a target's zone, or returns why it cannot be registered.
func (c *call) resolveZone(g *TargetGroup, t *Target) error {
	if strings.HasSuffix(g.Protocol, "QUIC") != (t.QUICServerID != "") ||
		t.QUICServerID != "" && !quicServerID.MatchString(t.QUICServerID) {
		return validation("A QUIC server ID, 0x and 16 hexadecimal digits, is required for QUIC target groups and " +
			"allowed for no other")
	}
	if g.TargetType != targetInstance {
		return c.resolveAddressZone(g, t)
	}
	switch instance := c.instances[t.ID]; {
	case instance == nil:
		return refuse("InvalidTarget", "The following targets are not valid instances: '%s'", t.ID)
	case instance.State != instanceRunning:
		return refuse("InvalidTarget",
			"The following targets are not in a running state and cannot be registered: '%s'", t.ID)
	case instance.VPC != g.VPC:
		return refuse("InvalidTarget", "The following targets are not in the target group VPC '%s': '%s'", g.VPC, t.ID)
	case g.IPAddressType == "ipv6" && !instance.primaryInterface().ipv6().IsValid():
		return refuse("InvalidTarget", "The following targets have no primary IPv6 address: '%s'", t.ID)
	default:
		t.Zone = instance.Zone
		return nil
	}
}

func (c *call) resolveAddressZone(g *TargetGroup, t *Target) error {
	addr, zone := netip.MustParseAddr(t.ID), ""
	contains := func(s *Subnet) bool { return s.VPC == g.VPC && (s.CIDR.Contains(addr) || s.IPv6.Contains(addr)) }
	if eni := c.interfaceWith(g.VPC, addr); eni != nil {
		zone = eni.Zone
	} else if s := lists.Find(c.Subnets, contains); s != nil {
		zone = s.Zone
	}
	switch {
	case zone != "" && t.Zone != "" && t.Zone != allZones && t.Zone != zone:
		return validation("The IP address '%s' is in Availability Zone '%s', not '%s'", addr, zone, t.Zone)
	case zone != "":
		t.Zone = cmp.Or(t.Zone, zone)
	case addr.Is6() || !addr.IsPrivate() && !sharedAddress.Contains(addr):
		return refuse("InvalidTarget",
			"The following targets are not within the VPC, RFC 1918 or RFC 6598 ranges: '%s'", addr)
	case t.Zone != allZones && !slices.Contains(c.zones(), t.Zone):
		return validation("The Availability Zone is required for IP address '%s' because it is not in the VPC", addr)
	}
	return nil
}

func registerTargets(c *call, g *TargetGroup) (fields, error) {
	c.catchUp(g, c.now)
	targets, err := c.parseTargets(g)
	if err != nil {
		return nil, err
	}
	next := *g
	next.Targets = slices.Clone(g.Targets)
	for _, t := range targets {
		if err := c.resolveZone(g, t); err != nil {
			return nil, err
		}
		// Registering a draining target replaces it with a new one.
		if old := next.target(t); old == nil || old.draining() {
			t.Registered = c.after(c.cloud.delays.Register)
			next.Targets = append(lists.Without(next.Targets, old), t)
		}
	}
	if len(next.Targets) > c.cloud.limits.TargetsPerGroup {
		return nil, tooManyTargets()
	}
	if lb := g.balancer(); lb != nil {
		if err := c.checkTargetQuota(lb, append(lists.Without(c.groupsOf(lb), g), &next)); err != nil {
			return nil, err
		}
	}
	g.Targets = next.Targets
	return nil, nil
}

func tooManyTargets() error {
	return refuse("TooManyTargets", "The quota for the number of targets has been reached")
}

// checkTargetQuota counts a target once for each group that it is in.
func (c *call) checkTargetQuota(lb *LoadBalancer, groups []*TargetGroup) error {
	limits, total, perZone := c.cloud.limits, 0, map[string]int{}
	most := limits.Targets
	for _, g := range groups {
		g.finishDraining(c.now)
		if crossZone(lb, g) {
			most = min(most, limits.TargetsPerZone)
		}
		for _, t := range g.Targets {
			total++
			if perZone[t.Zone]++; perZone[t.Zone] > limits.TargetsPerZone {
				return tooManyTargets()
			}
		}
	}
	if total > most {
		return tooManyTargets()
	}
	return nil
}

func crossZone(lb *LoadBalancer, g *TargetGroup) bool {
	own := g.Attributes[attrCrossZone]
	return own == "true" || own != "false" && lb.Attributes[attrCrossZone] == "true"
}

func deregisterTargets(c *call, g *TargetGroup) (fields, error) {
	c.catchUp(g, c.now)
	targets, err := c.parseTargets(g)
	for _, t := range targets {
		switch old := g.target(t); {
		case old == nil || old.draining():
		case old.Health == healthUnused:
			old.Drained = c.now
		default:
			old.Drained = c.after(time.Duration(g.Attributes.number(attrDrainSeconds)) * time.Second)
		}
	}
	return nil, err
}

func describeTargetHealth(c *call, g *TargetGroup) (fields, error) {
	c.catchUp(g, c.now)
	targets := g.Targets
	if len(c.list("Targets")) > 0 {
		asked, err := c.parseTargets(g)
		if err != nil {
			return nil, err
		}
		targets = lists.Map(asked, func(t *Target) *Target {
			t.Health, t.Reason = healthUnused, "Target.NotRegistered"
			return cmp.Or(g.target(t), t)
		})
	}
	return fields{members("TargetHealthDescriptions", targets, func(t *Target) fields {
		return fields{
			nested("Target", text("Id", t.ID), number("Port", t.Port), text("QuicServerId", t.QUICServerID),
				when(g.TargetType != targetInstance, text("AvailabilityZone", t.Zone))),
			number("HealthCheckPort", g.checkPort(t)),
			nested("TargetHealth", text("State", t.Health), text("Reason", t.Reason),
				text("Description", reasonTexts[t.Reason])),
		}
	})}, nil
}

func (g *TargetGroup) checkPort(t *Target) int {
	port, _ := strconv.Atoi(g.Check.Port) // "traffic-port" gives zero.
	return cmp.Or(port, t.Port)
}

var reasonTexts = map[string]string{
	"Elb.RegistrationInProgress": "Target registration is in progress",
	"Elb.InitialHealthChecking":  "Initial health checks in progress",
	"Target.FailedHealthChecks":  "Health checks failed",
	"Target.NotRegistered":       "Target is not registered to the target group",
	"Target.NotInUse": "Target group is not in use, or the target's Availability Zone is not enabled " +
		"for the load balancer",
	"Target.InvalidState":             "Target is in the stopped or terminated state",
	"Target.DeregistrationInProgress": "Target deregistration is in progress",
}
