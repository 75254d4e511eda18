package geo

import (
	"archive/tar"
	"bytes"
	"compress/gzip"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"math"
	"net/netip"
	"strings"
	"sync/atomic"

	"github.com/oschwald/maxminddb-golang/v2"
)

const (
	// MaxSize bounds a database, packed or not. The largest city databases have a few hundred MiB.
	MaxSize = 1 << 30
	// sampleSize is how many networks are searched for a place before a database is taken to have none.
	sampleSize = 10_000
	// decodedSlots is about the number of records in a city database. They take 2 MiB, and 10 when all are filled.
	decodedSlots = 1 << 18
)

// database is an MMDB file in memory. A mapped file would crash the process when someone overwrites it.
type database struct {
	*maxminddb.Reader
	// decoded keeps places by the offset of their record, as decoding one costs as much as the rest of an answer.
	// Records whose offsets collide take turns in a slot.
	decoded [decodedSlots]atomic.Pointer[decoded]
}

type decoded struct {
	offset uintptr
	at     Point
}

// Load replaces the database, unless file is not a usable one.
func (l *Locator) Load(file []byte) error {
	file, err := unpack(file)
	if err != nil {
		return fmt.Errorf("cannot unpack it: %w", err)
	}
	reader, err := maxminddb.OpenBytes(file)
	if err == nil {
		// Verify insists on a description, which the files of ip-location-db lack.
		reader.Metadata.Description = map[string]string{"en": "unused"}
		err = reader.Verify()
	}
	if err != nil {
		return fmt.Errorf("it is not a whole database in MMDB form: %w", err)
	}
	left := sampleSize
	for network := range reader.Networks() {
		if place(network).Known() {
			l.database.Store(&database{Reader: reader})
			return nil
		}
		if left--; left == 0 {
			break
		}
	}
	return fmt.Errorf("its type is %.60q, and it has neither coordinates nor countries: use a city or country database",
		reader.Metadata.DatabaseType)
}

// unpack takes a database out of the .gz or .tar.gz file that it is downloaded in.
func unpack(file []byte) ([]byte, error) {
	if bytes.HasPrefix(file, []byte{0x1f, 0x8b}) {
		unzipped, err := gzip.NewReader(bytes.NewReader(file))
		if err != nil {
			return nil, err
		}
		// The last four bytes of a .gz file give its unpacked size, unless it is cut short.
		size := min(int(binary.LittleEndian.Uint32(file[len(file)-4:])), 8*len(file), MaxSize)
		whole := bytes.NewBuffer(make([]byte, 0, size+bytes.MinRead))
		if _, err := whole.ReadFrom(io.LimitReader(unzipped, MaxSize+1)); err != nil {
			return nil, err
		} else if file = whole.Bytes(); len(file) > MaxSize {
			return nil, errors.New("it holds more than 1 GiB")
		}
	}
	rest := bytes.NewBuffer(file)
	for archive := tar.NewReader(rest); ; {
		entry, err := archive.Next()
		if err != nil { // It is no archive, or has no database, which the MMDB reader will say.
			return file, nil
		}
		// macOS adds a hidden companion of the same name for each file.
		if name := entry.FileInfo().Name(); strings.HasSuffix(name, ".mmdb") && name[0] != '.' {
			return rest.Next(int(entry.Size)), nil
		}
	}
}

// locate returns a client's place, and the length of the database's network around it, also where it has no record.
func (d *database) locate(client netip.Addr) (_ Point, bits int) {
	if d == nil {
		return Point{}, 0
	}
	found := d.Lookup(client)
	if network := found.Prefix(); found.Err() == nil && network.Addr().Is4() == client.Is4() {
		bits = network.Bits()
	}
	if !found.Found() {
		return Point{}, bits
	}
	slot := &d.decoded[found.Offset()%decodedSlots]
	known := slot.Load()
	if known == nil || known.offset != found.Offset() {
		known = &decoded{found.Offset(), place(found)}
		slot.Store(known)
	}
	return known.at, bits
}

// place reads a record in the nested layout of MaxMind, DB-IP and IP2Location, or the flat one of IPinfo and
// ip-location-db. A path of another layout gives an error or no value, and the next is tried.
func place(record maxminddb.Result) Point {
	if !record.Found() {
		return Point{}
	}
	var latitude, longitude float64
	if record.DecodePath(&latitude, "location", "latitude") == nil && latitude != 0 {
		_ = record.DecodePath(&longitude, "location", "longitude")
	} else if record.DecodePath(&latitude, "latitude") == nil && latitude != 0 {
		_ = record.DecodePath(&longitude, "longitude")
	}
	// Databases write 0,0 where they know nothing.
	if latitude != 0 && math.Abs(latitude) <= 90 && math.Abs(longitude) <= 180 {
		return At(latitude, longitude)
	}
	var code string
	if record.DecodePath(&code, "country_code") != nil || code == "" {
		if record.DecodePath(&code, "country", "iso_code") != nil {
			_ = record.DecodePath(&code, "country")
		}
	}
	if centre, ok := countries[code]; ok {
		return At(centre[0], centre[1])
	}
	return Point{}
}
