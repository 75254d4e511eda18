// Package dnssec reads and makes signing keys, and signs record sets with them.
package dnssec

import (
	"bytes"
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/x509"
	"encoding/base64"
	"encoding/pem"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"

	"github.com/miekg/dns"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

const (
	// KeyTTL is the TTL of the DNSKEY, CDS and CDNSKEY records.
	KeyTTL = 3600
	// MaxFileSize bounds a key file.
	MaxFileSize = 64 << 10
	// maxKeys keeps a denial, which has two signatures for each key, within one UDP packet.
	maxKeys = 3

	blockType  = "PRIVATE KEY"
	zoneHeader = "Zone"
)

// keyOrComment allows for the byte order marks of files that were concatenated.
var keyOrComment = regexp.MustCompile(`(?m)^\x{feff}?[ \t]*#.*|^-----BEGIN(?s:.*?)-----END.*`)

// Key signs all of a zone's records, its keys included.
type Key struct {
	Public  *dns.DNSKEY
	private *ecdsa.PrivateKey
}

// DS is the record that the parent zone needs for the key.
func (k Key) DS() *dns.DS { return k.Public.ToDS(dns.SHA256) }

// Generate returns the text of a file with a new key: PKCS #8 in PEM form, with the zone as a header.
func Generate(zone string) ([]byte, error) {
	for {
		private, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
		if err != nil {
			return nil, err
		}
		der, err := x509.MarshalPKCS8PrivateKey(private)
		if err != nil {
			return nil, err
		}
		block := &pem.Block{Type: blockType, Headers: map[string]string{zoneHeader: zone}, Bytes: der}
		key, err := parseBlock(block)
		if errors.Is(err, errTagZero) {
			continue
		} else if err != nil {
			return nil, err
		}
		comment := fmt.Appendf(nil, "# DNSSEC key %d of %s. Keep it secret.\n", key.Public.KeyTag(), zone)
		return append(comment, pem.EncodeToMemory(block)...), nil
	}
}

// ParseKeys reads a file of keys for one zone. Its errors quote no part of a key.
func ParseKeys(file []byte) (keys []Key, _ error) {
	file, _, err := transform.Bytes(unicode.BOMOverride(transform.Nop), file)
	if err != nil {
		return nil, err
	}
	blocks := 0
	for block, rest := pem.Decode(file); block != nil; block, rest = pem.Decode(rest) {
		blocks++
		key, err := parseBlock(block)
		switch {
		case err != nil:
			return nil, fmt.Errorf("key %d: %w", blocks, err)
		case len(keys) > 0 && key.Public.Hdr.Name != keys[0].Public.Hdr.Name:
			return nil, fmt.Errorf("it has keys for both %s and %s", keys[0].Public.Hdr.Name, key.Public.Hdr.Name)
		case !slices.ContainsFunc(keys, func(k Key) bool { return k.private.Equal(key.private) }):
			keys = append(keys, key)
		}
	}
	switch {
	case blocks < max(bytes.Count(file, []byte("--BEGIN")), bytes.Count(file, []byte("--END"))):
		// pem.Decode skips what it cannot read. Going on without that key could break the chain of trust.
		return nil, errors.New("a key in it is cut short, indented or damaged; " +
			"each needs its BEGIN and END on lines of their own")
	case len(bytes.TrimSpace(keyOrComment.ReplaceAll(file, nil))) > 0:
		return nil, errors.New("it has text that is neither a key from `spanlb dnssec keygen` nor a # comment; " +
			"BIND's key files are not read, and all parts must have one encoding")
	case len(keys) == 0:
		return nil, errors.New("it holds no key; make one with `spanlb dnssec keygen`")
	case len(keys) > maxKeys:
		return nil, fmt.Errorf("it holds %d keys, and at most %d are allowed", len(keys), maxKeys)
	}
	return keys, nil
}

// miekg/dns refuses to sign with the one key in 65,536 whose tag is 0.
var errTagZero = errors.New("its key tag is 0; make another with `spanlb dnssec keygen`")

func parseBlock(block *pem.Block) (Key, error) {
	parsed, _ := x509.ParsePKCS8PrivateKey(block.Bytes)
	private, _ := parsed.(*ecdsa.PrivateKey)
	zone := strings.TrimSpace(block.Headers[zoneHeader])
	if _, named := dns.IsDomainName(zone); !named || private == nil || private.Curve != elliptic.P256() {
		return Key{}, errors.New("want an ECDSA P-256 key with a Zone line, as `spanlb dnssec keygen` writes it")
	}
	point, err := private.PublicKey.Bytes()
	if err != nil {
		return Key{}, err
	}
	public := &dns.DNSKEY{
		Hdr:   dns.RR_Header{Name: dns.CanonicalName(zone), Rrtype: dns.TypeDNSKEY, Class: dns.ClassINET, Ttl: KeyTTL},
		Flags: dns.ZONE | dns.SEP, Protocol: 3, Algorithm: dns.ECDSAP256SHA256,
		// DNSSEC leaves out the byte that says that the point is not compressed.
		PublicKey: base64.StdEncoding.EncodeToString(point[1:]),
	}
	if public.KeyTag() == 0 {
		return Key{}, errTagZero
	}
	return Key{public, private}, nil
}
