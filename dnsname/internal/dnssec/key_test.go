package dnssec

import (
	"strings"
	"testing"

	"golang.org/x/text/encoding/unicode"
)

func generate(t *testing.T, zone string) string {
	t.Helper()
	file, err := Generate(zone)
	if err != nil {
		t.Fatal(err)
	}
	return string(file)
}

func TestKeyFilesAsPeopleSaveThem(t *testing.T) {
	a, b := generate(t, "lb.example.com"), generate(t, "LB.example.com.")
	clean, err := ParseKeys([]byte(a + b))
	if err != nil || len(clean) != 2 {
		t.Fatal(len(clean), err)
	}
	utf16, _ := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(a + b)
	_, bare, _ := strings.Cut(a, "\n")
	for name, file := range map[string]string{
		"CRLF": strings.ReplaceAll(a+b, "\n", "\r\n"), "BOM": "\ufeff" + bare + b, "UTF-16": utf16,
		"no final newline": strings.TrimSpace(a + b), "a key twice": a + b + a, "two BOMs": "\ufeff" + a + "\ufeff" + b,
	} {
		keys, err := ParseKeys([]byte(file))
		if err != nil || len(keys) != 2 || keys[0].DS().Digest != clean[0].DS().Digest {
			t.Errorf("%s: %d keys, %v", name, len(keys), err)
		}
	}

	secret := strings.Split(b, "\n")[4]
	for name, tc := range map[string][2]string{
		"empty":         {"", "holds no key"},
		"cut short":     {a + b[:len(b)-40], "cut short"},
		"no start":      {a + b[len(b)-60:], "cut short"},
		"indented":      {a + strings.ReplaceAll(b, "\n", "\n  "), "indented"},
		"two encodings": {a + utf16, "one encoding"},
		"BIND's form":   {"Private-key-format: v1.3\n", "BIND"},
		"no zone":       {strings.Replace(b, "Zone:", "Name:", 1), "Zone line"},
		"a line lost":   {strings.Replace(b, secret+"\n", "", 1), "P-256"},
		"two zones":     {b + generate(t, "example.net"), "example.net"},
		"four keys":     {a + b + generate(t, "lb.example.com") + generate(t, "lb.example.com"), "at most 3"},
	} {
		_, err := ParseKeys([]byte(tc[0]))
		if err == nil || !strings.Contains(err.Error(), tc[1]) || strings.Contains(err.Error(), secret[:20]) {
			t.Errorf("%s: got %v, want %q", name, err, tc[1])
		}
	}
}

func TestTheCacheIsBounded(t *testing.T) {
	var c cache
	for i := range 10_000 {
		c.put(string(rune(i)), [][]byte{}, 2*shards)
	}
	entries := 0
	for i := range c {
		entries += len(c[i].signatures)
	}
	if entries != 2*shards || c.get([]byte(string(rune(9999)))) == nil {
		t.Errorf("%d entries, want %d with the last", entries, 2*shards)
	}
}
