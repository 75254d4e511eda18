package sessions

import (
	"crypto/sha256"
	"encoding/hex"
	"fmt"
	"maps"
	"slices"

	"github.com/spanlb/spanlb/providers"
)

// fingerprint is too short, and a token too random, for it to reveal one.
func fingerprint(config providers.Account) string {
	sum := sha256.New()
	fmt.Fprintf(sum, "%q %q", config.Name, config.Endpoint)
	for _, key := range slices.Sorted(maps.Keys(config.Credentials)) {
		fmt.Fprintf(sum, " %q %q", key, config.Credentials[key])
	}
	return hex.EncodeToString(sum.Sum(nil)[:6])
}
