package dnsname

import (
	"fmt"

	"github.com/spanlb/spanlb/dnsname/internal/dnssec"
)

// NewKey returns the text of a file with a new DNSSEC key for the zone. Such files can be concatenated.
func NewKey(zone string) ([]byte, error) {
	name, err := domain(zone)
	if err != nil {
		return nil, fmt.Errorf("zone %w", err)
	}
	return dnssec.Generate(name)
}

// DS returns the records that the parent zone needs for the keys in a file, as lines of a zone file.
func DS(keyFile string) (lines []string, _ error) {
	_, err := keySource(func(file []byte) error {
		keys, err := dnssec.ParseKeys(file)
		for _, k := range keys {
			lines = append(lines, k.DS().String())
		}
		return err
	}).Open(keyFile)
	return lines, err
}
