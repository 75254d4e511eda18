package ui

import (
	"net"
	"net/http"
	"net/netip"
	"net/url"
	"slices"
	"strings"
)

var securityHeaders = map[string]string{
	"Content-Security-Policy": "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; " +
		"connect-src 'self'; form-action 'self'; base-uri 'none'; frame-ancestors 'none'",
	"Cross-Origin-Opener-Policy":   "same-origin",
	"Cross-Origin-Resource-Policy": "same-origin",
	"Referrer-Policy":              "no-referrer",
	"X-Content-Type-Options":       "nosniff",
	"Cache-Control":                "no-store",
}

// guard keeps other web sites from the page. One could point a name of its own at this machine, and then read the
// page as its own, so only known names are served.
func guard(hosts []string, next http.Handler) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		for name, value := range securityHeaders {
			w.Header().Set(name, value)
		}
		if !knownHost(hosts, r) {
			http.Error(w, "This host name is not allowed. Open the address that spanlb ui printed, "+
				"or start it with --allow-host and this name.", http.StatusForbidden)
			return
		}
		next.ServeHTTP(w, r)
	}
}

// knownHost ignores the port, which differs behind a tunnel.
func knownHost(hosts []string, r *http.Request) bool {
	host := strings.TrimSuffix((&url.URL{Host: r.Host}).Hostname(), ".")
	if address, err := netip.ParseAddr(host); err == nil {
		local, _ := r.Context().Value(http.LocalAddrContextKey).(*net.TCPAddr)
		if address.IsLoopback() || local != nil && local.AddrPort().Addr().Unmap() == address {
			return true
		}
	}
	is := func(name string) bool { return name != "" && strings.EqualFold(strings.TrimSuffix(name, "."), host) }
	return is("localhost") || slices.ContainsFunc(hosts, is)
}
