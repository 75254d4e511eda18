package aws

import (
	"cmp"
	"net/http"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/spanlb/spanlb/e2e/internal/sim"
	"github.com/spanlb/spanlb/e2e/internal/sim/lists"
)

const maxCheckTarget = 1024

var (
	checkTarget    = regexp.MustCompile(`^(?i)(TCP|SSL|HTTPS?):(\d{1,5})(/\S*)?$`)
	checkProtocols = map[string]sim.Protocol{"TCP": sim.TCP, "SSL": sim.TLS, "HTTP": sim.HTTP, "HTTPS": sim.HTTPS}

	inService     = InstanceHealth{"InService", "N/A", "N/A"}
	deregistering = InstanceHealth{"InService", "N/A", "Instance deregistration currently in progress."}
	registering   = outOfService("ELB", "Instance registration is still in progress.")
	notRegistered = outOfService("N/A", "Instance is not currently registered with the LoadBalancer.")
	outsideZones  = outOfService("ELB",
		"Instance is in the EC2 Availability Zone for which LoadBalancer is not configured to route traffic to.")
	failingChecks = outOfService("Instance",
		"Instance has failed at least the UnhealthyThreshold number of health checks consecutively.")
)

func outOfService(reason, description string) InstanceHealth {
	return InstanceHealth{"OutOfService", reason, description}
}

func (c *call) instanceIDs() ([]string, error) {
	return lists.TryMap(c.list("Instances"), func(q query) (string, error) {
		id := q.str("InstanceId")
		if c.instances[id] == nil {
			return "", refuse("InvalidInstance", "InvalidInstance found in [%s]. Invalid id: %q", id, id)
		}
		return id, nil
	})
}

func registerInstances(c *call, lb *ClassicBalancer) (fields, error) {
	ids, err := c.instanceIDs()
	if err := cmp.Or(c.require("Instances.member.1"), err); err != nil {
		return nil, err
	}
	next := ClassicBalancer{Instances: slices.Clone(lb.Instances)}
	for _, id := range ids {
		switch instance, old := c.instances[id], next.instance(id); {
		case instance.VPC != lb.VPC:
			return nil, refuse("InvalidInstance", "EC2 instance %s is not in the same VPC as ELB.", id)
		case instance.State != instanceRunning:
			return nil, refuse("InvalidInstance", "EC2 instance %s is not in running state.", id)
		case old == nil || !old.Drained.IsZero():
			next.Instances = append(lists.Without(next.Instances, old), &ClassicInstance{
				ID: id, Registered: c.after(c.cloud.delays.Register), hang: c.effects.ActionHangs, checked: c.seeding,
			})
		}
	}
	if most := c.cloud.limits.ClassicInstances; len(next.registered()) > most {
		return nil, validation("A load balancer cannot have more than %d registered instances", most)
	}
	lb.Instances = next.Instances
	return fields{lb.renderInstances()}, nil
}

func deregisterInstances(c *call, lb *ClassicBalancer) (fields, error) {
	ids, err := c.instanceIDs()
	if err := cmp.Or(c.require("Instances.member.1"), err); err != nil {
		return nil, err
	}
	for _, i := range lb.registered() {
		switch {
		case !slices.Contains(ids, i.ID):
		case lb.Attributes.Draining && i.Health == inService:
			i.Drained = c.after(time.Duration(lb.Attributes.DrainTimeout) * time.Second)
		default:
			i.Drained = c.now
		}
	}
	return fields{lb.renderInstances()}, nil
}

func (lb *ClassicBalancer) renderInstances() element {
	return members("Instances", lb.registered(), func(i *ClassicInstance) fields {
		return fields{text("InstanceId", i.ID)}
	})
}

func describeInstanceHealth(c *call, lb *ClassicBalancer) (fields, error) {
	ids, err := c.instanceIDs()
	if len(ids) == 0 {
		ids = lists.Map(lb.Instances, func(i *ClassicInstance) string { return i.ID })
	}
	ids = lists.Filter(ids, func(id string) bool { return c.instanceOrGone(id).State != instanceTerminated })
	return fields{members("InstanceStates", ids, func(id string) fields {
		h := cmp.Or(lb.instance(id), &ClassicInstance{Health: notRegistered}).Health
		return fields{
			text("InstanceId", id), text("State", h.State), text("ReasonCode", h.Reason),
			text("Description", h.Description),
		}
	})}, err
}

func (s *State) instanceOrGone(id string) *Instance {
	return cmp.Or(byID(s.Instances, id), &Instance{Resource: Resource{ID: id}, State: instanceTerminated})
}

func configureHealthCheck(c *call, lb *ClassicBalancer) (fields, error) {
	q := query{c.form, "HealthCheck"}
	h := ClassicCheck{Target: q.str("Target")}
	var errs [5]error
	errs[0] = q.require("Target", "Interval", "Timeout", "HealthyThreshold", "UnhealthyThreshold")
	h.Interval, errs[1] = q.intIn("Interval", 0, 5, 300)
	h.Timeout, errs[2] = q.intIn("Timeout", 0, 2, 60)
	h.Healthy, errs[3] = q.intIn("HealthyThreshold", 0, 2, 10)
	h.Unhealthy, errs[4] = q.intIn("UnhealthyThreshold", 0, 2, 10)
	switch err := cmp.Or(errs[:]...); {
	case err != nil:
		return nil, err
	case h.Timeout >= h.Interval:
		return nil, validation("HealthCheck timeout must be less than interval")
	case h.parse() == nil:
		return nil, validation("HealthCheck Target must be TCP:port, SSL:port, HTTP:port/path or HTTPS:port/path")
	}
	lb.Check = h
	return fields{h.render()}, nil
}

// parse returns nil if the target is not valid.
func (h ClassicCheck) parse() *sim.Check {
	m := checkTarget.FindStringSubmatch(h.Target)
	if m == nil || len(h.Target) > maxCheckTarget {
		return nil
	}
	port, _ := strconv.Atoi(m[2]) // The pattern allows only digits.
	protocol, path := strings.ToUpper(m[1]), m[3]
	if port < 1 || port > 65535 || isHTTP(protocol) != (path != "") {
		return nil
	}
	return &sim.Check{
		Protocol: checkProtocols[protocol], Port: port, Path: path,
		Interval: time.Duration(h.Interval) * time.Second, Timeout: time.Duration(h.Timeout) * time.Second,
		Rise: h.Healthy, Fall: h.Unhealthy, Accept: func(status int, _ []byte) bool { return status == http.StatusOK },
	}
}

func (h ClassicCheck) render() element {
	return nested("HealthCheck", text("Target", h.Target), number("Interval", h.Interval), number("Timeout", h.Timeout),
		number("HealthyThreshold", h.Healthy), number("UnhealthyThreshold", h.Unhealthy))
}
