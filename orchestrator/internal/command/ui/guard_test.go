package ui

import (
	"context"
	"net"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
)

func TestOnlyKnownHostsAreServed(t *testing.T) {
	handler := guard([]string{"Fleet.example.com", ""}, http.NotFoundHandler())
	ctx := context.WithValue(t.Context(), http.LocalAddrContextKey, &net.TCPAddr{IP: net.ParseIP("192.0.2.1")})
	for host, known := range map[string]bool{
		"localhost:8088": true, "LOCALHOST.": true, "127.0.0.1:1": true, "[::1]:8088": true, "192.0.2.1:8088": true,
		"fleet.example.com:443": true,
		"":                      false, "other.example:8088": false, "localhost.other.example": false,
		"127.0.0.1.other.example": false, "192.0.2.2:8088": false, "x.fleet.example.com": false,
	} {
		request, response := httptest.NewRequestWithContext(ctx, http.MethodGet, "/", nil), httptest.NewRecorder()
		request.Host = host
		if handler(response, request); (response.Code != http.StatusForbidden) != known {
			t.Errorf("Host %q: status %d", host, response.Code)
		}
		policy := response.Header().Get("Content-Security-Policy")
		if !strings.HasPrefix(policy, "default-src 'none'") || strings.Contains(policy, "unsafe") {
			t.Errorf("Host %q: the policy is %q", host, policy)
		}
	}
}
