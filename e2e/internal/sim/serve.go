package sim

import (
	"cmp"
	"context"
	"maps"
	"net/http"
	"net/http/httptest"
	"sync"
	"time"
)

const (
	maxBodyBytes      = 16 << 20
	maxCachedListings = 2048
)

// Call is a simulator's description of one API request.
type Call struct {
	Provider string
	// Operation is the provider's name for the call, such as "add_target" or
	// "CreateLoadBalancer".
	Operation string
	// Region is the one that the request is about, if there is just one.
	Region     string
	Credential string
	Write      bool
	// Listing marks a read of a collection, which a [StaleListing] fault can affect.
	// Leave it false for polls of running operations.
	Listing bool

	// Handle does the work, authentication and rate limits included. A write
	// has committed if it answers with a status below 400. It runs at most
	// once, possibly after the client has gone; the request's body is unread.
	Handle func(http.ResponseWriter, *http.Request, Effects)
	// Refuse writes an error in the provider's format, in place of Handle.
	Refuse func(http.ResponseWriter, Refusal)
}

// Refusal describes the error that a simulator must send because of a fault.
type Refusal struct {
	// Kind is Throttle, RevokedToken or ServerError.
	Kind FaultKind
	// Status is 429, 401 or a 5xx. If the cloud uses another status for throttling or a
	// bad credential, the simulator sends that one.
	Status int
	// RetryAfter is set for Throttle.
	RetryAfter time.Duration
}

// Effects are the faults that a simulator has to implement itself.
type Effects struct {
	// LostScope: respond as if the account were empty.
	LostScope bool
	// QuotaFull: refuse to create a balancer.
	QuotaFull bool
	// ActionFails: accept the write, then fail its background work. A cloud
	// that works synchronously ignores this and ActionHangs.
	ActionFails bool
	// ActionHangs, if not nil, blocks the write's background work until it is closed.
	ActionHangs <-chan struct{}

	staleSince time.Time
}

// Hides reports whether a stale listing leaves out what was created at that time.
func (e Effects) Hides(created time.Time) bool {
	return !e.staleSince.IsZero() && created.After(e.staleSince)
}

// Verdict is a hook's decision.
type Verdict int

// The decisions of a hook.
const (
	Proceed Verdict = iota
	Drop            // cut the connection without an answer
)

// Hooks let a test stop a controller at an exact point. They run with no lock
// held, possibly several at once, and may block. Either may be nil.
type Hooks struct {
	// BeforeWrite runs before a write reaches the cloud. Drop loses the request.
	BeforeWrite func(Request) Verdict
	// AfterWrite runs when a write has committed. Drop loses the reply.
	AfterWrite func(Request) Verdict
}

// SetHooks replaces the hooks.
func (w *World) SetHooks(h Hooks) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.hooks = h
}

// Serve logs a request, applies faults and hooks, and lets the simulator answer.
// Call it with no lock held. It drops a connection by panicking with
// [http.ErrAbortHandler], so it needs a real HTTP server around it.
func (w *World) Serve(rw http.ResponseWriter, r *http.Request, call Call) {
	x := &exchange{world: w, call: call, entry: w.log.add(Request{
		Provider: call.Provider, Method: r.Method, Path: r.URL.Path, Query: r.URL.RawQuery,
		Write: call.Write, Time: time.Now(), Operation: call.Operation, Region: call.Region,
	})}
	reply := x.run(r)
	if reply == nil {
		panic(http.ErrAbortHandler)
	}
	w.log.answered(x.entry, reply.Code)
	maps.Copy(rw.Header(), reply.Header().Clone())
	rw.WriteHeader(reply.Code)
	_, _ = rw.Write(reply.Body.Bytes()) // the client may have gone
}

// reply is a buffered response, which a fault or hook may still drop. Nil means that the
// client gets no response.
type reply = *httptest.ResponseRecorder

// exchange is the state of one request while faults and hooks are applied to it.
type exchange struct {
	world   *World
	call    Call
	entry   *Request
	request *http.Request // outlives the connection
	body    []byte
	effects Effects
}

func (x *exchange) run(r *http.Request) reply {
	x.request = r.Clone(context.WithoutCancel(r.Context()))
	var err error
	if x.body, err = PeekBody(nil, x.request, maxBodyBytes); err != nil {
		tooLarge := httptest.NewRecorder()
		http.Error(tooLarge, "cannot read a body of at most 16 MiB: "+err.Error(), http.StatusRequestEntityTooLarge)
		return tooLarge
	}

	delay, fault := x.collectFaults()
	// Keep going if the client disconnects meanwhile: a request already sent still
	// reaches a real cloud.
	if !sleep(x.world.ctx, delay) {
		return nil
	}
	if fault == nil {
		return x.handle()
	}
	switch fault.Kind {
	case Hang:
		select {
		case <-r.Context().Done():
		case <-fault.ctx.Done():
		case <-x.world.ctx.Done():
		}
		return nil
	case Throttle:
		return x.refuse(Refusal{Throttle, http.StatusTooManyRequests, cmp.Or(fault.Delay, time.Second)})
	case RevokedToken:
		return x.refuse(Refusal{Kind: RevokedToken, Status: http.StatusUnauthorized})
	case DeadRegion:
		return x.refuse(Refusal{Kind: ServerError, Status: http.StatusServiceUnavailable})
	case LostReply:
		x.handle()
	case LateCommit:
		go x.commitLate(fault)
	default:
		return x.refuse(Refusal{Kind: ServerError, Status: cmp.Or(fault.Status, http.StatusInternalServerError)})
	}
	if fault.Status == 0 {
		return nil
	}
	return x.refuse(Refusal{Kind: ServerError, Status: fault.Status})
}

// collectFaults fills in x.effects. It returns the total latency and the fault that
// decides the reply, if any.
func (x *exchange) collectFaults() (delay time.Duration, answering *activeFault) {
	delay = x.world.opts.Latency
	for _, f := range x.world.matchFaults(x.call) {
		switch f.Kind {
		case Latency:
			delay += f.Delay
		case LostScope:
			x.effects.LostScope = true
		case QuotaFull:
			x.effects.QuotaFull = true
		case ActionFails:
			x.effects.ActionFails = true
		case ActionHangs:
			x.effects.ActionHangs = f.ctx.Done()
		case StaleListing:
			x.effects.staleSince = f.since
		default:
			answering = f
		}
	}
	return delay, answering
}

func (x *exchange) commitLate(f *activeFault) {
	var due <-chan time.Time
	removed := f.ctx.Done()
	if f.Delay > 0 {
		due, removed = time.After(f.Delay), nil
	}
	select {
	case <-due:
	case <-removed:
	case <-x.world.ctx.Done():
	}
	if x.world.ctx.Err() == nil {
		x.handle()
	}
}

func (x *exchange) refuse(r Refusal) reply {
	answer := httptest.NewRecorder()
	x.call.Refuse(answer, r)
	return answer
}

func (x *exchange) handle() reply {
	switch {
	case x.call.Write:
		return x.write()
	case x.call.Listing && !x.effects.LostScope:
		return x.list()
	}
	return x.callHandler()
}

func (x *exchange) callHandler() reply {
	answer := httptest.NewRecorder()
	x.call.Handle(answer, x.request, x.effects)
	return answer
}

func (x *exchange) write() reply {
	w := x.world
	w.mu.RLock()
	hooks := w.hooks
	w.mu.RUnlock()
	if hooks.BeforeWrite != nil && hooks.BeforeWrite(w.log.update(x.entry, func(*Request) {})) == Drop {
		return nil
	}
	answer := x.callHandler()
	if answer.Code >= http.StatusBadRequest {
		return answer
	}
	committed := w.log.update(x.entry, func(e *Request) { e.Committed = true })
	committed.Status = answer.Code
	if hooks.AfterWrite != nil && hooks.AfterWrite(committed) == Drop {
		return nil
	}
	return answer
}

func (x *exchange) list() reply {
	key := listingKey{
		x.call.Provider, x.call.Region, x.call.Credential,
		x.request.URL.RequestURI(), x.request.Header.Get("X-Filter"), string(x.body),
	}
	if !x.effects.staleSince.IsZero() {
		if last := x.world.listings.get(key); last != nil {
			return last
		}
	}
	answer := x.callHandler()
	if answer.Code == http.StatusOK {
		x.world.listings.put(key, answer)
	}
	return answer
}

// listingKey identifies a listing. Clouds put its parameters in the URL, the X-Filter
// header or the body.
type listingKey struct{ provider, region, credential, uri, filter, body string }

// listingCache keeps the last answer to each listing, for [StaleListing].
type listingCache struct {
	mu      sync.Mutex
	answers map[listingKey]reply
}

func (c *listingCache) get(key listingKey) reply {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.answers[key]
}

func (c *listingCache) put(key listingKey, answer reply) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.answers == nil || len(c.answers) >= maxCachedListings {
		c.answers = map[listingKey]reply{}
	}
	c.answers[key] = answer
}
