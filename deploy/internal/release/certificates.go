package main

import (
	"encoding/pem"
	"errors"
	"fmt"
	"os"
)

// systemBundles are those of Debian, Fedora, openSUSE, and macOS or Alpine.
var systemBundles = []string{
	"/etc/ssl/certs/ca-certificates.crt", "/etc/pki/tls/certs/ca-bundle.crt", "/etc/ssl/ca-bundle.pem",
	"/etc/ssl/cert.pem",
}

// certificates returns only a bundle's certificates, so that a key in the same
// file cannot end up in a registry.
func certificates(path string) ([]byte, error) {
	for _, candidate := range systemBundles {
		if _, err := os.Stat(candidate); path == "" && err == nil {
			path = candidate
		}
	}
	if path == "" {
		return nil, errors.New("this machine has no CA certificates: install ca-certificates, or set CA_BUNDLE")
	}
	text, err := os.ReadFile(path)
	if err != nil {
		return nil, err
	}
	var bundle []byte
	for block, rest := pem.Decode(text); block != nil; block, rest = pem.Decode(rest) {
		if block.Type == "CERTIFICATE" {
			bundle = append(bundle, pem.EncodeToMemory(block)...)
		}
	}
	if bundle == nil {
		return nil, fmt.Errorf("%s holds no PEM certificate: set CA_BUNDLE to a file that does", path)
	}
	return bundle, nil
}
