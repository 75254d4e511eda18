package linode

import (
	"maps"
	"slices"
	"strings"

	"github.com/spanlb/spanlb/providers"
)

// firewallAttachedTag is on a balancer whose firewall spanlb attached, and so may detach.
const firewallAttachedTag = providers.TagPrefix + "firewall"

// ownerTags are spanlb's tags on a resource. Linode's tags are plain strings, so each is stored as key:value.
type ownerTags map[string]string

func isSpanlbTag(tag string) bool {
	return strings.HasPrefix(strings.ToLower(tag), providers.TagPrefix)
}

func parseOwnerTags(tags []string) ownerTags {
	t := ownerTags{}
	for _, tag := range tags {
		if key, value, _ := strings.Cut(tag, ":"); isSpanlbTag(key) {
			if _, twice := t[key]; twice {
				value = "" // A repeated key is ambiguous, so the resource has no valid owner.
			}
			t[key] = value
		}
	}
	return t
}

// with returns a copy in which a flag is on or off.
func (t ownerTags) with(flag string, on bool) ownerTags {
	t = maps.Clone(t)
	if delete(t, flag); on {
		t[flag] = "true"
	}
	return t
}

func (t ownerTags) has(flag string) bool { return t[flag] == "true" }

// belongTo reports whether the tags name this owner, in any install.
func (t ownerTags) belongTo(owner providers.Owner) bool {
	found, ok := providers.OwnerOf(t)
	return ok && found.Key() == owner.Key()
}

// format returns spanlb's tags and the user's as Linode stores them, sorted and without repeats.
func (t ownerTags) format(user []string) []string {
	tags := slices.DeleteFunc(slices.Clone(user), isSpanlbTag)
	for key, value := range t {
		tags = append(tags, key+":"+value)
	}
	return sortedTags(tags)
}

func sortedTags(tags []string) []string {
	byLower := func(a, b string) int { return strings.Compare(strings.ToLower(a), strings.ToLower(b)) }
	return slices.CompactFunc(slices.SortedStableFunc(slices.Values(tags), byLower), strings.EqualFold)
}

// sameTags ignores order and letter case, which Linode does not promise to keep.
func sameTags(a, b []string) bool {
	return slices.EqualFunc(sortedTags(a), sortedTags(b), strings.EqualFold)
}
