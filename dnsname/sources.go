package dnsname

import (
	"context"
	"errors"
	"fmt"
	"net/url"
	"strings"

	"github.com/spanlb/spanlb/dnsname/internal/dnssec"
	"github.com/spanlb/spanlb/dnsname/internal/geo"
	"github.com/spanlb/spanlb/dnsname/internal/source"
	"github.com/spanlb/spanlb/regions"
)

func (s *settings) checkSources() error {
	u, err := url.Parse(s.GeoURL)
	switch {
	case strings.Contains(s.GeoDB, "://"): // A file's name is logged and recorded, and a URL may hold a token.
		return errors.New("--dns-geo-db takes a file; for a URL, use --dns-geo-url")
	case s.GeoURL != "" && s.GeoDB != "":
		return errors.New("give either --dns-geo-db or --dns-geo-url")
	case s.GeoURL != "" && (err != nil || u.Host == "" || u.Scheme != "https" && u.Scheme != "http"):
		return errors.New("--dns-geo-url: want a URL that begins with https:// or http://")
	case s.KeyFile != "" && s.Listen == "":
		return errors.New("--dnssec-key-file needs --dns-listen; with external-dns, the DNS provider signs the zone")
	case s.KeyFile != "" && s.TransferKey != "":
		return errors.New("--dnssec-key-file cannot be used with secondaries, whose unsigned answers would fail " +
			"validation: run more replicas of the server instead, or let a secondary sign")
	}
	return nil
}

// openSources reads the geo database and the keys into the replica's zone, and arranges for their changes to follow.
func (r *replica) openSources() error {
	s := r.settings
	if s.GeoDB != "" || s.GeoURL != "" || len(s.ClientRanges) > 0 {
		r.zone.Locator = newLocator(s.ClientRanges)
	}
	if s.GeoURL != "" {
		r.followers = append(r.followers, func(ctx context.Context) { geoSource(r.zone.Locator).Fetch(ctx, s.GeoURL) })
	}
	for _, file := range []struct {
		flag, path string
		source.Source
	}{
		{"--dns-geo-db", s.GeoDB, geoSource(r.zone.Locator)},
		{"--dnssec-key-file", s.KeyFile, keySource(r.loadKeys)},
	} {
		if file.path == "" {
			continue
		}
		follow, err := file.Open(file.path)
		if err != nil {
			return fmt.Errorf("%s: %w", file.flag, err)
		}
		r.followers = append(r.followers, follow)
	}
	return nil
}

func geoSource(l *geo.Locator) source.Source {
	return source.Source{Name: "geo-db", MaxSize: geo.MaxSize, Load: l.Load}
}

func keySource(load func([]byte) error) source.Source {
	return source.Source{Name: "dnssec-keys", MaxSize: dnssec.MaxFileSize, Load: load}
}

func newLocator(ranges []ClientRange) *geo.Locator {
	locator := new(geo.Locator)
	for _, r := range ranges {
		var client geo.Client
		if r.Region != (regions.Region{}) {
			client.Region = r.Region.String()
		}
		if r.At != nil {
			client.At = geo.At(r.At.Latitude, r.At.Longitude)
		}
		locator.Map(r.Clients, client)
	}
	return locator
}

func (r *replica) loadKeys(file []byte) error {
	keys, err := dnssec.ParseKeys(file)
	if err != nil {
		return err
	}
	var tags []uint16
	for _, k := range keys {
		if zone, apex := strings.TrimSuffix(k.Public.Hdr.Name, "."), r.settings.Apex; zone != apex {
			return fmt.Errorf("its keys are for %s, but the server needs one made with --zone %s", zone, apex)
		}
		tags = append(tags, k.Public.KeyTag())
	}
	signer, err := dnssec.NewSigner(keys)
	if err == nil {
		r.zone.SetSigner(signer)
		r.log.Info("Signing the zone", "keyTags", tags)
	}
	return err
}
