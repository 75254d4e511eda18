package main

import (
	"archive/tar"
	"bytes"
	"compress/gzip"
	"crypto/sha256"
	"errors"
	"fmt"
	"strings"
)

// entry is a file, a symbolic link, or a folder if its name ends in a slash.
type entry struct {
	name       string
	data       []byte
	executable bool
	link       string
}

func (r release) tar(entries ...entry) ([]byte, error) {
	var out bytes.Buffer
	archive := tar.NewWriter(&out)
	for _, e := range entries {
		header := tar.Header{
			Typeflag: tar.TypeReg, Name: e.name, Linkname: e.link, Size: int64(len(e.data)), Mode: 0o755,
			ModTime: r.time,
		}
		switch {
		case strings.HasSuffix(e.name, "/"):
			header.Typeflag = tar.TypeDir
		case e.link != "":
			header.Typeflag = tar.TypeSymlink
		case !e.executable:
			header.Mode = 0o644
		}
		if err := archive.WriteHeader(&header); err != nil {
			return nil, err
		}
		if _, err := archive.Write(e.data); err != nil {
			return nil, err
		}
	}
	err := archive.Close()
	return out.Bytes(), err
}

func compress(data []byte) ([]byte, error) {
	var out bytes.Buffer
	w := gzip.NewWriter(&out)
	_, err := w.Write(data)
	err = errors.Join(err, w.Close())
	return out.Bytes(), err
}

// dist writes an archive for each platform, and checksums as sha256sum reads them.
func (r release) dist() error {
	var sums bytes.Buffer
	for _, p := range r.platforms {
		archive, err := r.archive(p)
		if err != nil {
			return err
		}
		name := fmt.Sprintf("spanlb_%s_%s_%s.tar.gz", r.version, p.OS, p.Architecture)
		if err := r.write(name, archive); err != nil {
			return err
		}
		fmt.Fprintf(&sums, "%x  %s\n", sha256.Sum256(archive), name)
	}
	return r.write("checksums.txt", sums.Bytes())
}

func (r release) archive(p platform) ([]byte, error) {
	binary, err := r.binary(p)
	if err != nil {
		return nil, err
	}
	notices, err := r.notices(p)
	if err != nil {
		return nil, err
	}
	plain, err := r.tar(
		entry{name: "spanlb", data: binary, executable: true},
		entry{name: "kubectl-spanlb", link: "spanlb"},
		entry{name: "LICENSE", data: r.license},
		entry{name: noticesFile, data: notices},
	)
	if err != nil {
		return nil, err
	}
	return compress(plain)
}
