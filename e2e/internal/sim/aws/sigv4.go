package aws

import (
	"cmp"
	"crypto/hmac"
	"crypto/sha256"
	"encoding/hex"
	"fmt"
	"net/http"
	"regexp"
	"strconv"
	"strings"
)

var authorization = regexp.MustCompile(
	`^AWS4-HMAC-SHA256 Credential=([^/]+)/(\d{8}/([^/]+)/([^/]+)/aws4_request)` +
		`, ?SignedHeaders=([^,]+), ?Signature=([0-9a-f]+)$`)

// signature is a request's SigV4 signature; it is zero for an unsigned one.
type signature struct {
	keyID, sessionToken, region string
	service                     service
	scope, signed, value        string
}

func parseSignature(r *http.Request, body []byte) signature {
	m := authorization.FindStringSubmatch(r.Header.Get("Authorization"))
	if m == nil {
		return signature{}
	}
	var headers strings.Builder
	for name := range strings.SplitSeq(m[5], ";") {
		value := strings.Join(r.Header.Values(name), ",")
		switch name {
		case "host":
			value = r.Host
		case "content-length":
			value = strconv.Itoa(len(body))
		}
		headers.WriteString(name + ":" + strings.Join(strings.Fields(value), " ") + "\n")
	}
	// RequestURI keeps a prefix that a router has stripped from the URL.
	path, _, _ := strings.Cut(r.RequestURI, "?")
	params := strings.ReplaceAll(r.URL.Query().Encode(), "+", "%20")
	canonical := fmt.Appendf(nil, "%s\n%s\n%s\n%s\n%s\n%x",
		r.Method, cmp.Or(path, "/"), params, &headers, m[5], sha256.Sum256(body))
	return signature{
		keyID: m[1], scope: m[2], region: m[3], service: service(m[4]), value: m[6],
		sessionToken: r.Header.Get("X-Amz-Security-Token"),
		signed: fmt.Sprintf("AWS4-HMAC-SHA256\n%s\n%s\n%x",
			r.Header.Get("X-Amz-Date"), m[2], sha256.Sum256(canonical)),
	}
}

func (s signature) madeWith(secret string) bool {
	key := []byte("AWS4" + secret)
	for _, part := range append(strings.Split(s.scope, "/"), s.signed) {
		mac := hmac.New(sha256.New, key)
		mac.Write([]byte(part))
		key = mac.Sum(nil)
	}
	return hex.EncodeToString(key) == s.value
}
