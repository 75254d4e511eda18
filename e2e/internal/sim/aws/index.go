package aws

import (
	"slices"
	"strconv"

	"github.com/spanlb/spanlb/e2e/internal/sim/lists"
)

// byID returns the resource with an id, or nil.
func byID[T resource](list []T, id string) T {
	found, _ := search(list, id)
	return found
}

// search first tries the shortcut that most lists allow: they are oldest first, and an id that the
// simulator made up ends in the serial number.
func search[T resource](list []T, id string) (found T, ok bool) {
	serial, _ := strconv.ParseInt(id[max(0, len(id)-8):], 16, 0)
	i, ok := slices.BinarySearchFunc(list, int(serial), func(item T, serial int) int { return serialOf(item) - serial })
	if !ok || idOf(list[i]) != id {
		i = slices.IndexFunc(list, func(item T) bool { return idOf(item) == id })
	}
	if i < 0 {
		return found, false
	}
	return list[i], true
}

func serialOf[T resource](item T) int { return item.resource().Serial }

func idOf[T resource](item T) string { return item.resource().ID }

// reindex works out the references that spare a request from searching the whole region. Calls keep
// them up to date, but an Edit does not.
func (r *region) reindex() {
	clear(r.instances)
	for _, i := range r.Instances {
		r.instances[i.ID], i.interfaces = i, nil
	}
	for _, eni := range r.Interfaces {
		if i := r.instances[eni.Instance]; i != nil {
			i.attach(eni)
		}
	}
	for _, lb := range r.LoadBalancers {
		lb.listeners = nil
	}
	for _, l := range r.Listeners {
		if lb := byID(r.LoadBalancers, l.LoadBalancer); lb != nil {
			lb.listeners = append(lb.listeners, l)
			r.useGroups(lb, l)
		}
	}
}

func (i *Instance) attach(eni *Interface) {
	eni.Instance, i.interfaces = i.ID, append(i.interfaces, eni)
}

// primaryInterface is empty for a terminated instance.
func (i *Instance) primaryInterface() *Interface {
	if eni := lists.Find(i.interfaces, func(eni *Interface) bool { return eni.DeviceIndex == 0 }); eni != nil {
		return eni
	}
	return &Interface{}
}

func (s *State) useGroups(lb *LoadBalancer, l *Listener) {
	for _, f := range l.Forward {
		if g := byID(s.TargetGroups, f.TargetGroup); g != nil {
			g.lastUser = lb
		}
	}
}

// balancer returns the one load balancer that a group serves, or nil.
func (g *TargetGroup) balancer() *LoadBalancer {
	forwards := func(l *Listener) bool { return l.forwardsTo(g) }
	if lb := g.lastUser; lb != nil && slices.ContainsFunc(lb.listeners, forwards) {
		return lb
	}
	return nil
}
