package aws

import (
	"bytes"
	"cmp"
	"crypto/rand"
	"errors"
	"fmt"
	"maps"
	"net/http"
	"net/url"
	"slices"
	"time"

	"github.com/spanlb/spanlb/e2e/internal/sim"
)

const maxBodyBytes = 1 << 20

// request is an API request as it arrived.
type request struct {
	signature
	action string
	query  query
	// api and operation differ from the signature's service and the action only for Classic balancers.
	api       service
	operation string
}

func newRequest(sig signature, values url.Values) request {
	action := values.Get("Action")
	req := request{sig, action, newQuery(sig.service, values), sig.service, action}
	if sig.service == serviceELB && values.Get("Version") == apis[serviceClassic].version {
		req.api, req.operation = serviceClassic, "Classic"+action
	}
	return req
}

// ServeHTTP serves the APIs.
func (s *Cloud) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	body, unreadable := sim.PeekBody(w, r, maxBodyBytes)
	values, malformed := url.ParseQuery(string(body))
	maps.Copy(values, r.URL.Query())
	req := newRequest(parseSignature(r, body), values)

	s.world.Serve(w, r, sim.Call{
		Provider: provider, Operation: req.operation, Region: req.region, Credential: req.keyID,
		Write: req.action != "" && writes(req.action), Listing: req.isListing(),
		Handle: func(w http.ResponseWriter, _ *http.Request, effects sim.Effects) {
			if err := errors.Join(unreadable, malformed); err != nil {
				req.writeError(w, refuse("MalformedQueryString", "The request cannot be read: %v", err))
			} else if result, err := s.handle(req, effects); err != nil {
				req.writeError(w, err)
			} else {
				req.writeResult(w, result)
			}
		},
		Refuse: func(w http.ResponseWriter, refusal sim.Refusal) {
			req.writeError(w, refusalError(req.service, refusal))
		},
	})
}

// isListing reports whether the request is a search, which can go stale. A poll of
// resources by ARN, or of Classic balancers by name, is not.
func (req request) isListing() bool {
	switch req.operation {
	case "ClassicDescribeLoadBalancers":
		return len(req.query.list("LoadBalancerNames")) == 0
	case "DescribeLoadBalancers", "DescribeTargetGroups", "DescribeListeners":
		return !slices.ContainsFunc([]string{"LoadBalancerArns", "TargetGroupArns", "ListenerArns"}, req.query.has)
	case "DescribeSecurityGroups", "DescribeSecurityGroupRules", "DescribeNetworkInterfaces",
		"DescribeInstances", "DescribeAddresses", "DescribeSubnets":
		return true
	}
	return false
}

func refusalError(svc service, r sim.Refusal) error {
	switch {
	case r.Kind == sim.Throttle:
		return throttled.of(svc)
	case r.Kind == sim.RevokedToken:
		return unknownKey.of(svc)
	case r.Status == http.StatusServiceUnavailable:
		return unavailable.of(svc)
	}
	e := *internalFailure.of(svc)
	e.Status = r.Status
	return &e
}

func (s *Cloud) handle(req request, effects sim.Effects) (fields, error) {
	defer s.base.Lock()()
	now := time.Now()
	caller, err := s.authenticate(req.signature, now)
	if err != nil {
		return nil, err
	}
	run, version := apis[req.api].actions[req.operation], req.query.str("Version")
	if run == nil || version != apis[req.api].version {
		return nil, refuse("InvalidAction", "Could not find operation %s for version %s of %s",
			req.action, version, req.service)
	}
	c := &call{
		region: s.region(caller.account, req.region), query: req.query, caller: caller, now: now, effects: effects,
	}
	if !c.takeToken(bucketOf(req.api, req.action)) || req.api == serviceClassic && !c.takeToken(BucketClassicAll) {
		return nil, throttled.of(req.service)
	}
	if err := cmp.Or(caller.permit(req.service, req.action), c.permitImplied(req.action)); err != nil {
		return nil, err
	}
	switch {
	case s.base.Closed():
		return nil, unavailable.of(req.service)
	case effects.LostScope && writes(req.action):
		return nil, denied(req.service, caller.arn, string(req.service)+":"+req.action)
	case effects.LostScope:
		c.region = newRegion(s, caller.account, req.region)
	case c.str("DryRun") == "true":
		return nil, &Error{
			http.StatusPreconditionFailed, "DryRunOperation", "Request would have succeeded, but DryRun flag is set.",
		}
	}
	return c.run(run, writes(req.action))
}

func (c *call) run(h handler, write bool) (fields, error) {
	c.advance(c.now)
	result, err := h(c)
	if write {
		c.changed = true
		c.advance(c.now)
	}
	return result, err
}

func (req request) writeResult(w http.ResponseWriter, result fields) {
	id := requestID()
	if req.service == serviceEC2 {
		result = append(fields{text("requestId", id)}, result...)
	} else {
		result = fields{nested(req.action+"Result", result...), nested("ResponseMetadata", text("RequestId", id))}
	}
	writeXML(w, http.StatusOK, id, nested(req.action+"Response", result...), apis[req.api].namespace)
}

func (req request) writeError(w http.ResponseWriter, err error) {
	var e *Error
	if !errors.As(err, &e) {
		e = &Error{http.StatusInternalServerError, internalFailure.of(req.service).Code, err.Error()}
	}
	id, code, message := requestID(), text("Code", e.Code), text("Message", e.Message)
	if req.service == serviceEC2 {
		writeXML(w, e.Status, id,
			nested("Response", nested("Errors", nested("Error", code, message)), text("RequestID", id)), "")
		return
	}
	errorType := "Sender"
	if e.Status >= http.StatusInternalServerError {
		errorType = "Receiver"
	}
	doc := nested("ErrorResponse", nested("Error", text("Type", errorType), code, message), text("RequestId", id))
	writeXML(w, e.Status, id, doc, apis[req.api].namespace)
}

func writeXML(w http.ResponseWriter, status int, id string, doc element, namespace string) {
	var b bytes.Buffer
	doc.write(&b, namespace)
	w.Header().Set("Content-Type", "text/xml")
	w.Header().Set("X-Amzn-Requestid", id)
	w.WriteHeader(status)
	_, _ = w.Write(b.Bytes()) // The client may have gone.
}

func requestID() string {
	var b [16]byte
	_, _ = rand.Read(b[:]) // It never fails.
	return fmt.Sprintf("%x-%x-%x-%x-%x", b[:4], b[4:6], b[6:8], b[8:10], b[10:])
}
