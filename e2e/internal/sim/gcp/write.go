package gcp

import (
	"cmp"
	"net/http"
	"regexp"
	"unicode/utf8"

	jsonpatch "github.com/evanphx/json-patch/v5"
)

const (
	maxDescription = 2048
	maxLabels      = 64
)

var (
	namePattern       = regexp.MustCompile(`^[a-z]([-a-z0-9]{0,61}[a-z0-9])?$`)
	labelKeyPattern   = regexp.MustCompile(`^[a-z][-_a-z0-9]{0,62}$`)
	labelValuePattern = regexp.MustCompile(`^[-_a-z0-9]{0,63}$`)
)

// writable is a resource that the API creates.
type writable interface {
	Resource
	// prepare checks a new or changed resource, and fills in its defaults.
	prepare(*Cloud) error
}

// changeable is a resource that the API also updates.
type changeable interface {
	writable
	// mayReplace checks what is special to an update. It runs after prepare.
	mayReplace(c *Cloud, old Resource) error
}

func (c *Cloud) prepare(r writable) error {
	m := r.meta()
	if err := cmp.Or(
		require(namePattern.MatchString(m.Name), "name", m.Name, "Must be a match of regex '"+namePattern.String()+"'"),
		require(utf8.RuneCountInString(m.Description) <= maxDescription, "description", m.Description,
			"Must be at most 2048 characters."),
	); err != nil {
		return err
	}
	return r.prepare(c)
}

// prepareNew gives a resource its place, and prepares it.
func (c *Cloud) prepareNew(in collection, at scope, r writable) error {
	m := r.meta()
	*m = c.newMeta(in, at, m.Name, m.Description)
	if c.resources[m.SelfLink] != nil {
		return refuse(http.StatusConflict, "alreadyExists", "The resource '%s' already exists", relative(m.SelfLink))
	}
	return c.prepare(r)
}

func get(r *request) (any, error) { return target[Resource](r) }

func insert(r *request) (any, error) {
	if r.effects.LostScope {
		return nil, forbidden(r.route.permission(), r.path())
	}
	created := blank(r.route.example).(writable)
	if err := decode(r.body, created); err != nil {
		return nil, err
	}
	if l, ok := created.(labelled); ok {
		l.labelSet().Labels = nil
	}
	if err := r.prepareNew(r.route.collection, r.scope, created); err != nil {
		return nil, err
	}
	stamp(created)
	if r.effects.QuotaFull && r.route.path == services.path {
		return nil, refuse(http.StatusForbidden, "quotaExceeded", "%s", r.fullQuota(created).message())
	}
	if full := r.exceededQuota(created); full != nil {
		return r.start(created, nil, newFailure(http.StatusForbidden, "QUOTA_EXCEEDED", full.message())), nil
	}
	r.put(created)
	return r.start(created, created, nil), nil
}

// update is PUT and PATCH.
func update(r *request) (any, error) {
	old, err := target[changeable](r)
	if err != nil {
		return nil, err
	}
	next := blank(old)
	if err := decode(r.body, next); err != nil {
		return nil, err
	}
	if err := checkFingerprint(next, old); err != nil {
		return nil, err
	}
	if r.Method == http.MethodPatch {
		merged, err := jsonpatch.MergePatch(encode(old), r.body)
		if next = blank(old); err != nil || decode(merged, next) != nil {
			return nil, refuse(http.StatusBadRequest, "parseError", "Invalid JSON payload received.")
		}
	}
	m, name, description := next.meta(), next.meta().Name, next.meta().Description
	*m = *old.meta()
	m.Description = description
	if err := cmp.Or(unchanged("name", name, m.Name), r.prepare(next)); err != nil {
		return nil, err
	}
	if err := next.mayReplace(r.Cloud, old); err != nil {
		return nil, err
	}
	return r.start(old, next, nil), nil
}

// checkFingerprint requires one of a backend service. A forwarding rule's is optional.
func checkFingerprint(sent, old Resource) error {
	current := true
	switch sent := sent.(type) {
	case *BackendService:
		current = sent.Fingerprint == old.(*BackendService).Fingerprint
	case *ForwardingRule:
		current = sent.Fingerprint == "" || sent.Fingerprint == old.(*ForwardingRule).Fingerprint
	}
	if !current {
		return staleFingerprint("Resource")
	}
	return nil
}

func remove(r *request) (any, error) {
	old, err := target[Resource](r)
	if err != nil {
		return nil, err
	}
	if user, used := r.resources.userOf(old); used {
		return nil, refuse(http.StatusBadRequest, "resourceInUseByAnotherResource",
			"The %s resource '%s' is already being used by '%s'", r.route.kind, r.path(), relative(user))
	}
	return r.start(old, nil, nil), nil
}

// LabelSet holds the labels of an address or a forwarding rule.
type LabelSet struct {
	Labels           map[string]string `json:"labels,omitempty"`
	LabelFingerprint string            `json:"labelFingerprint,omitempty"`
}

type labelled interface {
	Resource
	labelSet() *LabelSet
}

func (l *LabelSet) labelSet() *LabelSet { return l }

func (l *LabelSet) stamp() {
	l.LabelFingerprint = "42WmSpB8rSM=" // the real one of no labels
	if len(l.Labels) > 0 {
		l.LabelFingerprint = fingerprint(l.Labels)
	}
}

func setLabels(r *request) (any, error) {
	var sent LabelSet
	old, err := target[labelled](r)
	if err := cmp.Or(err, decode(r.body, &sent)); err != nil {
		return nil, err
	}
	for key, value := range sent.Labels {
		if !labelKeyPattern.MatchString(key) || !labelValuePattern.MatchString(value) || len(sent.Labels) > maxLabels {
			return nil, invalid("labels", key+"="+value,
				"At most 64 labels, of at most 63 lowercase letters, digits, underscores and dashes.")
		}
	}
	if sent.LabelFingerprint != old.labelSet().LabelFingerprint {
		return nil, staleFingerprint("Labels")
	}
	next := clone(old).(labelled)
	*next.labelSet() = sent
	return r.start(old, next, nil), nil
}
