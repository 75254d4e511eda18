package doctor

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"sync"

	"github.com/miekg/dns"
)

const askAnother = "ask a recursive resolver that passes DNSSEC records on, with --resolver"

// chain is the link between a zone and its parent, as a resolver sees it.
type chain struct {
	name string
	ds   []*dns.DS
	keys []*dns.DNSKEY
	// fromChild is true when the zone's own server answered for the DS, which only the parent has.
	fromChild bool
	err       error
}

// dnssec compares the DS records of each name with its keys. A name that has neither gets no finding.
func (c *checker) dnssec(ctx context.Context, names []string) {
	resolver := newStubResolver(c.Resolver, "/etc/resolv.conf")
	chains := make([]chain, len(names))
	var lookups sync.WaitGroup
	for i, name := range names {
		lookups.Go(func() { chains[i] = lookUpChain(ctx, resolver, name) })
	}
	lookups.Wait()
	var failure error
	for _, ch := range chains {
		if ch.err != nil {
			// The names lie one inside the other, so they tend to fail together.
			failure = ch.err
		} else if len(ch.ds) > 0 || len(ch.keys) > 0 {
			result, message, next := ch.judge()
			c.add("dns", "dnssec", result, message, next)
		}
	}
	if failure != nil {
		c.add("dns", "dnssec", Warn, "the DS was not checked: "+failure.Error(),
			"check that the zone's servers answer, or "+askAnother)
	}
}

func lookUpChain(ctx context.Context, resolver stubResolver, name string) chain {
	parent, err := resolver.ask(ctx, name, dns.TypeDS)
	if err != nil {
		return chain{err: err}
	}
	child, err := resolver.ask(ctx, name, dns.TypeDNSKEY)
	if err != nil {
		return chain{err: err}
	}
	// Resolvers pass over a DS whose digest type they do not know.
	ds := slices.DeleteFunc(recordsAt[*dns.DS](name, parent.Answer), func(ds *dns.DS) bool {
		return !slices.Contains([]uint8{dns.SHA1, dns.SHA256, dns.SHA384}, ds.DigestType)
	})
	return chain{
		name: name, ds: ds, keys: recordsAt[*dns.DNSKEY](name, child.Answer),
		fromChild: len(recordsAt[*dns.SOA](name, parent.Ns)) > 0,
	}
}

func (ch chain) judge() (result, message, next string) {
	var matched, waiting, stale []uint16
	var missing []string
	for _, key := range ch.keys {
		if slices.ContainsFunc(ch.ds, func(ds *dns.DS) bool { return matches(key, ds) }) {
			matched = append(matched, key.KeyTag())
		} else if ds := key.ToDS(dns.SHA256); ds != nil && key.Flags&dns.SEP != 0 {
			// A DNS provider also has zone-signing keys, which lack that flag and need no DS.
			waiting = append(waiting, ds.KeyTag)
			missing = append(missing,
				fmt.Sprintf("%s. DS %d %d %d %s", ch.name, ds.KeyTag, ds.Algorithm, ds.DigestType, ds.Digest))
		}
	}
	for _, ds := range ch.ds {
		if !slices.ContainsFunc(ch.keys, func(key *dns.DNSKEY) bool { return matches(key, ds) }) {
			stale = append(stale, ds.KeyTag)
		}
	}
	add := "add the zone's DS to the parent zone"
	if len(missing) > 0 {
		add += ": " + strings.Join(missing, " and ")
	}
	switch {
	case len(ch.ds) == 0 && ch.fromChild:
		return Warn, ch.name + " is signed, but its own server was asked, which cannot know the parent's DS", askAnother
	case len(ch.ds) == 0:
		return Warn, ch.name + " is signed, but its parent has no usable DS, so no resolver validates it",
			"once all its servers sign, " + add
	case len(matched) == 0:
		state, otherwise := "is not signed", "remove that DS from the parent zone"
		if len(ch.keys) > 0 {
			state, otherwise = "has no key that matches it", "remove that DS and "+add
		}
		return Fail, fmt.Sprintf("the parent has a DS for %s, but %s %s, so validating resolvers answer SERVFAIL",
				keyTags(stale), ch.name, state),
			"sign with that key again (--dnssec-key-file) or, which takes the DS's TTL, " + otherwise
	}
	message = fmt.Sprintf("%s is signed, and its parent has a DS for %s", ch.name, keyTags(matched))
	// Both are normal during a rollover.
	if len(waiting) > 0 {
		message += "; there is no DS yet for " + keyTags(waiting)
	}
	if len(stale) > 0 {
		message += "; the DS for " + keyTags(stale) + " matches no key"
	}
	return OK, message, ""
}

func matches(key *dns.DNSKEY, ds *dns.DS) bool {
	want := key.ToDS(ds.DigestType)
	return want != nil && want.KeyTag == ds.KeyTag && want.Algorithm == ds.Algorithm &&
		strings.EqualFold(want.Digest, ds.Digest)
}

// keyTags names each key once, although a parent may have its DS in several digest types.
func keyTags(tags []uint16) string {
	var names []string
	for _, tag := range slices.Compact(slices.Sorted(slices.Values(tags))) {
		names = append(names, fmt.Sprint("key ", tag))
	}
	return strings.Join(names, " and ")
}
