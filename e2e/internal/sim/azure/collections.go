package azure

import (
	"hash/crc32"
	"net/http"
	"path"
	"slices"
	"strings"

	"github.com/spanlb/spanlb/e2e/internal/sim/lists"
)

// collection has the handlers of one kind of top-level resource. It returns where they are kept.
type collection[T interface {
	resource
	comparable
}] func(*State) *[]T

func (k collection[T]) readable() handlers { return handlers{list: k.list, get: k.get} }

// writable takes the function, if any, that carries over what a PUT cannot change. Its
// argument old is nil on creation.
func (k collection[T]) writable(keep func(c *Cloud, old, next T)) handlers {
	put := func(r *request) *apiError { return k.put(r, keep) }
	return handlers{list: k.list, get: k.get, put: put, patch: k.patch, delete: k.delete}
}

func (collection[T]) find(r *request, id string) (T, *apiError) {
	var none T
	if found := lookup[T](r.Cloud, id); found != none && !r.effects.LostScope {
		return found, nil
	}
	return none, r.notFound(id)
}

func (r *request) notFound(id string) *apiError {
	_, name, _ := strings.Cut(id, "/providers/")
	return gatewayError(http.StatusNotFound, "ResourceNotFound", "The Resource '%s' under resource group '%s' was not "+
		"found. For more details please go to https://aka.ms/ARMResourceNotFoundFix", name, r.group)
}

func (k collection[T]) get(r *request) *apiError {
	found, err := k.find(r, r.id)
	if err != nil {
		return err
	}
	r.header().Set("ETag", found.meta().ETag)
	return send(r, http.StatusOK, found)
}

// list leaves out the NICs of uniform scale sets, which have their own calls.
func (k collection[T]) list(r *request) *apiError {
	scope := parentID(path.Dir(r.id))
	return k.sendPage(r, func(id string) bool { return under(id, scope) && !inUniformSet(id) })
}

func (k collection[T]) sendPage(r *request, wanted func(id string) bool) *apiError {
	recordOf := func(item T) *record { return r.records[key(item.meta().ID)] }
	visible := lists.Filter(*k(r.state), func(item T) bool {
		return wanted(item.meta().ID) && !r.effects.LostScope && !r.effects.Hides(recordOf(item).created)
	})
	return sendPage(r, visible, func(item T) int { return recordOf(item).serial })
}

func (k collection[T]) put(r *request, keep func(c *Cloud, old, next T)) *apiError {
	next, err := decode[T](r)
	if err != nil {
		return err
	}
	var none T
	old := lookup[T](r.Cloud, r.id)
	*next.meta() = Meta{ID: r.id, Name: path.Base(r.id)}
	if old != none {
		*next.meta() = *old.meta()
	}
	if keep != nil {
		keep(r.Cloud, old, next)
	}
	return k.store(r, next, next, old != none)
}

// store starts the operation of a PUT, which makes next the resource. shown is next or its child.
func (k collection[T]) store(r *request, next T, shown part, existed bool) *apiError {
	if err := r.mayWrite(next.meta().ID, existed); err != nil {
		return err
	}
	v := &checker{Cloud: r.Cloud, client: r.client, quotaFull: r.effects.QuotaFull, written: shown}
	if v.run(next); v.err != nil {
		return v.err
	}
	if all, rec := k(r.state), r.records[key(next.meta().ID)]; rec == nil {
		*all = append(*all, next)
	} else {
		(*all)[slices.Index(*all, rec.current.(T))] = next
	}
	r.startUpdate(next, existed)
	if existed {
		return send(r, http.StatusOK, shown)
	}
	return send(r, http.StatusCreated, shown)
}

// patch replaces all the tags. It has no operation.
func (k collection[T]) patch(r *request) *apiError {
	found, err := k.find(r, r.id)
	if err != nil {
		return err
	}
	body, err := decode[*struct {
		Tags map[string]string `json:"tags"`
	}](r)
	if err != nil {
		return err
	}
	v := &checker{err: r.mayWrite(r.id, true)}
	if v.tags(body.Tags); v.err != nil {
		return v.err
	}
	found.top().Tags = body.Tags
	r.stamp(found, found.status().ProvisioningState)
	return send(r, http.StatusOK, found)
}

func (k collection[T]) delete(r *request) *apiError {
	found, err := k.find(r, r.id)
	if err != nil {
		r.rw.WriteHeader(http.StatusNoContent)
		return nil
	}
	if err := r.mayWrite(r.id, true); err != nil {
		return err
	}
	if err := inUse(found); err != nil {
		return err
	}
	r.startDelete(found, found, func() { r.state.Delete(r.id) })
	return nil
}

func inUse(res resource) *apiError {
	if ip, ok := res.(*PublicIP); ok && ip.IPConfiguration.ID != "" {
		return networkError(http.StatusBadRequest, "PublicIPAddressCannotBeDeleted",
			"Public IP address %s can not be deleted since it is still allocated to resource %s.",
			ip.ID, ip.IPConfiguration.ID)
	}
	if group, ok := res.(*SecurityGroup); ok && len(group.Subnets)+len(group.Interfaces) > 0 {
		return networkError(http.StatusBadRequest, "InUseNetworkSecurityGroupCannotBeDeleted",
			"Network security group %s cannot be deleted because it is in use.", group.ID)
	}
	return nil
}

// children has the handlers of one kind of child. Writing a child is an operation on its parent.
type children[P interface {
	resource
	comparable
}, T interface {
	part
	comparable
}] struct {
	parents collection[P]
	of      func(P) *[]T
	// draft returns a copy of the parent that a write to one child can be tried on.
	draft func(P) P
}

func (k children[P, T]) writable() handlers {
	return handlers{list: k.list, get: k.get, put: k.put, delete: k.delete}
}

func (k children[P, T]) list(r *request) *apiError {
	parent, err := k.parents.find(r, path.Dir(r.id))
	if err != nil {
		return err
	}
	// Children have no serial, but a hash of the name also keeps its place between pages.
	return sendPage(r, *k.of(parent), func(child T) int { return int(crc32.ChecksumIEEE([]byte(child.meta().ID))) })
}

func (k children[P, T]) find(r *request) (parent P, child T, err *apiError) {
	var none T
	if parent, err = k.parents.find(r, parentID(r.id)); err != nil {
		return parent, none, err
	}
	if child = Find(*k.of(parent), r.id); child == none {
		err = childNotFound(r.id)
	}
	return parent, child, err
}

func (k children[P, T]) get(r *request) *apiError {
	_, child, err := k.find(r)
	if err != nil {
		return err
	}
	r.header().Set("ETag", child.meta().ETag)
	return send(r, http.StatusOK, child)
}

func (k children[P, T]) put(r *request) *apiError {
	parent, err := k.parents.find(r, parentID(r.id))
	if err != nil {
		return err
	}
	child, err := decode[T](r)
	if err != nil {
		return err
	}
	var none T
	old := Find(*k.of(parent), r.id)
	*child.meta() = Meta{ID: r.id, Name: path.Base(r.id)}
	if old != none {
		*child.meta() = *old.meta()
	}
	next := k.draft(parent)
	*k.of(next) = upsert(*k.of(next), child)
	return k.parents.store(r, next, child, old != none)
}

func (k children[P, T]) delete(r *request) *apiError {
	parent, child, err := k.find(r)
	if err != nil {
		r.rw.WriteHeader(http.StatusNoContent)
		return nil
	}
	if err := r.mayWrite(parent.meta().ID, true); err != nil {
		return err
	}
	if pool, ok := part(child).(*Pool); ok && len(pool.Rules) > 0 {
		return networkError(http.StatusBadRequest, "LoadBalancerBackendAddressPoolInUseByLoadBalancingRule",
			"Backend address pool %s cannot be deleted because rule %s uses it.", pool.ID, pool.Rules[0].ID)
	}
	r.startDelete(parent, child, func() {
		current := lookup[P](r.Cloud, parent.meta().ID)
		*k.of(current) = without(*k.of(current), r.id)
	})
	return nil
}
