// Package ui serves a read-only web page of the fleet. It renders the commands' own reports, from watched copies of
// what the caller may read.
package ui

import (
	"bytes"
	"context"
	"embed"
	"errors"
	"fmt"
	"html/template"
	"io/fs"
	"net/http"
	"path"
	"strings"
	"sync"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/spanlb/spanlb/orchestrator/internal/command/render"
	"github.com/spanlb/spanlb/orchestrator/internal/command/snapshot"
	"github.com/spanlb/spanlb/orchestrator/internal/command/status"
	"github.com/spanlb/spanlb/orchestrator/internal/escape"
)

// refreshTime is how often a page shows changes that no watch announces, such as a lapsed lease or a new node.
const refreshTime = 10 * time.Second

//go:embed assets templates
var files embed.FS

// Options configure a page.
type Options struct {
	// Query has no Name. Its Namespace is empty for all.
	Query  status.Query
	Client client.WithWatch
	// Hosts are the names that a request may use, besides localhost and this machine's addresses.
	Hosts []string
}

type server struct {
	Options
	ctx       context.Context
	mirror    *mirror
	savings   savings
	templates map[string]*template.Template
	began     time.Time

	// The fleet is built on demand, so that nothing is worked out while no page is open.
	mu       sync.Mutex
	version  string
	fleet    *fleet
	fleetErr error
}

// page is what templates/layout.html gets.
type page struct {
	Title, Tab, Cluster, Namespace, Version, Freshness string
	// Stale says why the page may be old, and Current when it was last known not to be.
	Stale   error
	Current time.Time
	// Problems and Unrecorded are as in status.Report.
	Problems   []status.Problem
	Unrecorded string
	// View is for the template "main" of the view.
	View content
}

// content is a view's data. It names its template, and the page's title.
type content interface {
	describe() (template, title string)
}

// New returns the page's handler. It watches the cluster until ctx ends.
func New(ctx context.Context, o Options) http.Handler {
	s := &server{
		Options: o, ctx: ctx, began: time.Now(), templates: parseTemplates(),
		mirror: newMirror(ctx, o.Client, o.Query.Namespace, o.Query.ControllerNamespace),
	}
	mux := http.NewServeMux()
	mux.Handle("GET /assets/{file}", http.FileServerFS(files))
	mux.Handle("GET /{$}", s.view("fleet", s.fleetView))
	mux.Handle("GET /services/{namespace}/{name}", s.view("fleet", s.serviceView))
	mux.Handle("GET /regions", s.view("regions", s.regionsView))
	mux.Handle("GET /regions/{provider}/{name}", s.view("regions", s.regionView))
	mux.Handle("GET /history", s.view("history", s.historyView))
	mux.Handle("GET /cost", s.view("cost", s.costView))
	mux.Handle("GET /", s.view("", func(*fleet, *http.Request) content {
		return notFound("No such page", "Follow one of the links above.")
	}))
	return guard(o.Hosts, mux)
}

func parseTemplates() map[string]*template.Template {
	shared := template.Must(template.New("layout.html").Funcs(template.FuncMap{
		"text": escape.Text, "join": strings.Join, "count": render.Count, "event": eventState,
		"steps":   func(text string) []string { return strings.Split(text, "`") },
		"odd":     func(i int) bool { return i%2 == 1 },
		"clock":   func(t time.Time) string { return t.Local().Format("Jan 2 15:04:05 MST") },
		"percent": func(share float64) string { return fmt.Sprintf("%.0f%%", 100*share) },
	}).ParseFS(files, "templates/layout.html", "templates/parts.html", "templates/land.html"))
	views, _ := fs.Glob(files, "templates/view-*.html") // The pattern is valid.
	all := map[string]*template.Template{}
	for _, file := range views {
		name := strings.TrimSuffix(strings.TrimPrefix(path.Base(file), "view-"), ".html")
		all[name] = template.Must(template.Must(shared.Clone()).ParseFS(files, file))
	}
	return all
}

// view serves one view. The page's script asks for it again and again, and gets 304 while nothing has changed.
func (s *server) view(tab string, build func(*fleet, *http.Request) content) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		p := page{Tab: tab, Cluster: s.Query.Catalog.Cluster, Namespace: s.Query.Namespace, Freshness: "Live"}
		p.Current, p.Stale = s.mirror.stale()
		version := fmt.Sprint(s.began.UnixNano(), "-", s.mirror.version.Load(), "-",
			int64(time.Since(s.began)/refreshTime))
		p.Version = fmt.Sprintf(`"%s-%t"`, version, p.Stale != nil)
		if w.Header().Set("ETag", p.Version); r.Header.Get("If-None-Match") == p.Version {
			w.WriteHeader(http.StatusNotModified)
			return
		}
		if f, err := s.load(version); err != nil {
			p.View, p.Stale, p.Freshness = s.explain(err), nil, "No data"
		} else if p.View = build(f, r); p.Stale == nil {
			p.Problems, p.Unrecorded = f.report.Problems, f.report.Unrecorded // An old copy of the lease looks lapsed.
		}
		if p.Stale != nil || len(p.Problems) > 0 {
			p.Freshness = "Stale"
		}
		var name string
		name, p.Title = p.View.describe()
		var html bytes.Buffer
		if err := s.templates[name].Execute(&html, p); err != nil {
			http.Error(w, err.Error(), http.StatusInternalServerError)
			return
		}
		w.Header().Set("Content-Type", "text/html; charset=utf-8")
		if m, ok := p.View.(message); ok {
			w.WriteHeader(m.code)
		}
		_, _ = html.WriteTo(w) // A browser that has left needs no answer.
	}
}

func (s *server) load(version string) (*fleet, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.version != version {
		s.version = version
		s.fleet, s.fleetErr = loadFleet(s.ctx, s.mirror, s.Query)
	}
	return s.fleet, s.fleetErr
}

// message stands in for a view that has nothing to show.
type message struct {
	code        int
	Title, Next string
	Cause       error
}

func (m message) describe() (string, string) { return "message", m.Title }

func notFound(title, next string) message {
	return message{code: http.StatusNotFound, Title: title, Next: next}
}

// explain says what to do about a kind that could not be read.
func (s *server) explain(err error) message {
	switch {
	case errors.Is(err, errLoading):
		return message{http.StatusOK, "Loading", "The cluster is being read. This page fills in by itself.", nil}
	case apierrors.IsForbidden(err):
		return message{
			http.StatusForbidden, "Forbidden", "Start spanlb ui with -n and a namespace that you may view, " +
				"or ask for the role view in this one. The page keeps trying.", err,
		}
	case apierrors.IsUnauthorized(err):
		return message{http.StatusForbidden, "Not logged in", "Log in to the cluster, and start spanlb ui again.", err}
	case errors.Is(err, snapshot.ErrNoCRDs), apierrors.IsNotFound(err):
		return message{
			http.StatusNotFound, "Not installed", "Install or upgrade spanlb, or choose another --context.", err,
		}
	}
	return message{
		http.StatusServiceUnavailable, "The cluster cannot be read",
		"Check your connection with kubectl get services. The page keeps trying.", err,
	}
}
