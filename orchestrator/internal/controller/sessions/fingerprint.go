package sessions

import (
	"crypto/sha256"
	"encoding/hex"
	"fmt"
	"maps"
	"slices"

	"github.com/spanlb/spanlb/providers"
)

// fingerprint hashes an account's endpoint and credentials. It is safe to show: the hash is
// truncated, and a token is too random to guess from it.
func fingerprint(config providers.Account) string {
	sum := sha256.New()
	fmt.Fprintf(sum, "%q %q", config.Name, config.Endpoint)
	for _, key := range slices.Sorted(maps.Keys(config.Credentials)) {
		fmt.Fprintf(sum, " %q %q", key, config.Credentials[key])
	}
	return hex.EncodeToString(sum.Sum(nil)[:6])
}
