package programs

import (
	"archive/tar"
	"cmp"
	"compress/gzip"
	"context"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"io"
	"net/http"
	"os"
	"path"
	"path/filepath"
	"runtime"
	"strings"
	"time"
)

const (
	kubernetesSite = "https://dl.k8s.io/release"
	etcdSite       = "https://github.com/etcd-io/etcd/releases/download"

	downloadTimeout = 20 * time.Minute
	maxChecksumFile = 1 << 20
)

// release is one download, and where its makers publish its SHA-256.
type release struct {
	url, checksums string
	// member is the program's path, if the download is an archive.
	member string
}

func (f Finder) releaseOf(p Program) release {
	if p == Etcd {
		base := fmt.Sprintf("%s/v%s/", cmp.Or(f.etcdSite, etcdSite), etcdVersion)
		name := fmt.Sprintf("etcd-v%s-linux-%s", etcdVersion, runtime.GOARCH)
		return release{url: base + name + ".tar.gz", checksums: base + "SHA256SUMS", member: name + "/etcd"}
	}
	url := fmt.Sprintf("%s/v%s/bin/linux/%s/%s",
		cmp.Or(f.kubernetesSite, kubernetesSite), KubernetesVersion, runtime.GOARCH, p)
	return release{url: url, checksums: url + ".sha256"}
}

func (f Finder) fromReleases(ctx context.Context, programs []Program) error {
	dir := f.cached("release")
	if err := os.MkdirAll(dir, 0o755); err != nil {
		return err
	}
	for _, p := range programs {
		r := f.releaseOf(p)
		fmt.Fprintln(f.Progress, "Downloading", r.url)
		if err := r.install(ctx, filepath.Join(dir, string(p))); err != nil {
			return err
		}
	}
	return nil
}

// install renames the program to target only once it is complete and verified.
func (r release) install(ctx context.Context, target string) error {
	ctx, cancel := context.WithTimeout(ctx, downloadTimeout)
	defer cancel()
	download, unpacked := target+".download", target+".unpacked"
	defer os.Remove(download)
	defer os.Remove(unpacked)
	if err := r.download(ctx, download); err != nil {
		return err
	}
	if r.member == "" {
		return os.Rename(download, target)
	}
	if err := unpack(download, r.member, unpacked); err != nil {
		return fmt.Errorf("unpack %s from %s: %w", r.member, r.url, err)
	}
	return os.Rename(unpacked, target)
}

func (r release) download(ctx context.Context, file string) error {
	want, err := r.checksum(ctx)
	if err != nil {
		return err
	}
	body, err := get(ctx, r.url)
	if err != nil {
		return err
	}
	defer body.Close()
	hash := sha256.New()
	if err := writeProgram(file, io.TeeReader(body, hash)); err != nil {
		return fmt.Errorf("download %s: %w", r.url, err)
	}
	if got := hex.EncodeToString(hash.Sum(nil)); !strings.EqualFold(got, want) {
		return fmt.Errorf("%s has the checksum %s, but %s says %s", r.url, got, r.checksums, want)
	}
	return nil
}

// checksum reads a bare hash, or the output of sha256sum.
func (r release) checksum(ctx context.Context) (string, error) {
	body, err := get(ctx, r.checksums)
	if err != nil {
		return "", err
	}
	defer body.Close()
	text, err := io.ReadAll(io.LimitReader(body, maxChecksumFile))
	if err != nil {
		return "", fmt.Errorf("download %s: %w", r.checksums, err)
	}
	for line := range strings.Lines(string(text)) {
		fields := strings.Fields(line)
		if len(fields) == 0 || len(fields[0]) != 2*sha256.Size {
			continue
		}
		if len(fields) == 1 || path.Base(strings.TrimPrefix(fields[1], "*")) == path.Base(r.url) {
			return fields[0], nil
		}
	}
	return "", fmt.Errorf("%s has no checksum for %s", r.checksums, path.Base(r.url))
}

func get(ctx context.Context, url string) (io.ReadCloser, error) {
	req, err := http.NewRequestWithContext(ctx, http.MethodGet, url, nil)
	if err != nil {
		return nil, err
	}
	resp, err := http.DefaultClient.Do(req)
	if err != nil {
		return nil, err
	}
	if resp.StatusCode != http.StatusOK {
		resp.Body.Close()
		return nil, fmt.Errorf("%s answered %s", url, resp.Status)
	}
	return resp.Body, nil
}

func unpack(archive, member, target string) error {
	file, err := os.Open(archive)
	if err != nil {
		return err
	}
	defer file.Close()
	unzipped, err := gzip.NewReader(file)
	if err != nil {
		return err
	}
	for entries := tar.NewReader(unzipped); ; {
		header, err := entries.Next()
		if errors.Is(err, io.EOF) {
			return os.ErrNotExist
		}
		if err != nil {
			return err
		}
		if path.Clean(header.Name) == member {
			return writeProgram(target, entries)
		}
	}
}

func writeProgram(name string, content io.Reader) error {
	file, err := os.OpenFile(name, os.O_CREATE|os.O_WRONLY|os.O_TRUNC, 0o755)
	if err != nil {
		return err
	}
	_, err = io.Copy(file, content)
	return errors.Join(err, file.Sync(), file.Close())
}
