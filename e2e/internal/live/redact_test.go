package live

import (
	"testing"

	"github.com/spanlb/spanlb/e2e/internal/conformance"
	"github.com/spanlb/spanlb/providers"
)

func TestRedactor(t *testing.T) {
	t.Setenv("AWS_SESSION_TOKEN", "from/the+shell")
	redact := redactor([]conformance.Harness{
		{Account: providers.Account{Credentials: map[string][]byte{"token": []byte("sesame\n"), "empty": nil}}},
		{Account: providers.Account{
			Credentials: map[string][]byte{"token": []byte("sesame-seed")},
			Options:     providers.Options{"external-id": "handshake"},
		}},
		{Account: providers.Account{
			Credentials: map[string][]byte{"key.json": []byte("\ufeff" + `{"project_id": "example.com:shop",
				"private_key_id": "0f1e2d", "client_id": "104729104729104729104",
				"private_key": "-----BEGIN KEY-----\nMIIEvQIBADANBg\nkqhkiG9w0BAQEF\n-----END KEY-----\n"}`)},
			Options: providers.Options{"project": "nodes-prod"},
		}},
		{Account: providers.Account{Credentials: map[string][]byte{
			"tenant-id": []byte("contoso.example"), "client-secret": []byte("Qx8~secret"),
		}}},
	})
	for text, want := range map[string]string{
		"Bearer sesame, sesame-seed":                           "Bearer [hidden], [hidden]",
		"handshake from/the+shell":                             "[hidden] [hidden]",
		"ASIAABCDEFGHIJKLMNOP of iam::111122223333:me":         "[hidden] of iam::[hidden]:me",
		`Get "https://me:word@example.com/v1"`:                 `Get "https://[hidden]example.com/v1"`,
		"read tcp 192.0.2.1:4000->192.0.2.2:8080":              "read tcp [hidden]:4000->[hidden]:8080",
		`MIIEvQIBADANBg\nkqhkiG9w0BAQEF`:                       `[hidden]\n[hidden]`,
		"key 0f1e2d of 104729104729104729104":                  "key [hidden] of [hidden]",
		"shop and nodes-prod, but not shop-node-1":             "[hidden] and [hidden], but not shop-node-1",
		"in projects/host/global, project 41234567890":         "in [hidden]/global, project [hidden]",
		"the Shared VPC's host project, host; or":              "the Shared VPC's [hidden]; or",
		"lb@shop.iam.gserviceaccount.com":                      "[hidden]",
		"ya29.c.a0-b_c and eyJhbGc.eyJhdWQ.c2ln":               "[hidden] and [hidden]",
		"Qx8~secret at /contoso.example/oauth2":                "[hidden] at /[hidden]/oauth2",
		"/subscriptions/0A1b2c3d-0000-4000-8000-00000000cafe/": "/subscriptions/[hidden]/",
		"1 of 20 requests failed after 1m30s; 0.10 EUR":        "1 of 20 requests failed after 1m30s; 0.10 EUR",
	} {
		if got := redact(text); got != want {
			t.Errorf("%q becomes %q, want %q", text, got, want)
		}
	}
}
