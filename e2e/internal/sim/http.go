package sim

import (
	"context"
	"io"
	"log"
	"net"
	"net/http"
	"net/http/httputil"
	"strconv"
	"strings"
	"sync"
	"time"
)

var discardLog = log.New(io.Discard, "", 0)

// serveHTTP balances each request of a connection on its own.
func (p *port) serveHTTP(ctx context.Context, conn net.Conn, l Listener, pre preamble) {
	server := &http.Server{
		ErrorLog:          discardLog,
		ReadHeaderTimeout: time.Minute,
		BaseContext:       func(net.Listener) context.Context { return ctx },
		Handler: http.HandlerFunc(func(rw http.ResponseWriter, r *http.Request) {
			if l.RedirectToHTTPS {
				host := strings.TrimSuffix(r.Host, ":"+strconv.Itoa(l.Port))
				http.Redirect(rw, r, "https://"+host+r.URL.RequestURI(), http.StatusMovedPermanently)
				return
			}
			p.forwardHTTP(rw, r, l, pre)
		}),
	}
	_ = server.Serve(&singleConnListener{Conn: conn, done: make(chan struct{})}) // ends with the connection
}

func (p *port) forwardHTTP(rw http.ResponseWriter, r *http.Request, l Listener, pre preamble) {
	var sticky string
	if cookie, err := r.Cookie(l.StickyCookie); err == nil {
		sticky = cookie.Value
	}
	target := p.pick(r.Context(), pre.client.Addr(), sticky)
	if target == nil {
		http.Error(rw, "no healthy target", http.StatusServiceUnavailable)
		return
	}
	defer target.release()
	if value := cookieFor(target.ID); l.StickyCookie != "" && sticky != value {
		http.SetCookie(rw, &http.Cookie{Name: l.StickyCookie, Value: value, Path: "/"})
	}
	proxy := httputil.ReverseProxy{
		ErrorLog: discardLog,
		Rewrite: func(r *httputil.ProxyRequest) {
			r.Out.URL.Scheme, r.Out.URL.Host = "http", target.Addr.String()
			r.SetXForwarded()
			r.Out.Header.Set("X-Forwarded-Port", strconv.Itoa(l.Port))
			if len(l.Certificates) > 0 {
				r.Out.Header.Set("X-Forwarded-Proto", "https")
			}
		},
		Transport: &http.Transport{
			DisableKeepAlives:  true,
			DisableCompression: true,
			DialContext: func(ctx context.Context, _, _ string) (net.Conn, error) {
				return p.connect(ctx, target.Target, pre)
			},
		},
	}
	proxy.ServeHTTP(rw, r.WithContext(target.ctx))
}

func cookieFor(targetID string) string { return strconv.FormatUint(uint64(hash(targetID)), 36) }

// singleConnListener lets an http.Server serve one existing connection. Accept returns
// that connection once, then blocks until it is closed.
type singleConnListener struct {
	net.Conn
	accepted bool
	closing  sync.Once
	done     chan struct{}
}

func (c *singleConnListener) Accept() (net.Conn, error) {
	if !c.accepted {
		c.accepted = true
		return c, nil
	}
	<-c.done
	return nil, net.ErrClosed
}

func (c *singleConnListener) Addr() net.Addr { return c.LocalAddr() }

func (c *singleConnListener) Close() error {
	defer c.closing.Do(func() { close(c.done) })
	return c.Conn.Close()
}
