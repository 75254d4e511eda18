package main

import (
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"strings"
	"time"
)

// The media types of the OCI image specification.
const (
	indexType    = "application/vnd.oci.image.index.v1+json"
	manifestType = "application/vnd.oci.image.manifest.v1+json"
	configType   = "application/vnd.oci.image.config.v1+json"
	layerType    = "application/vnd.oci.image.layer.v1.tar+gzip"
)

// user is numeric, because the kubelet cannot verify runAsNonRoot for a user name.
const user = "65532:65532"

type descriptor struct {
	MediaType   string            `json:"mediaType"`
	Digest      string            `json:"digest"`
	Size        int               `json:"size"`
	Platform    *platform         `json:"platform,omitempty"`
	Annotations map[string]string `json:"annotations,omitempty"`
}

// manifest is an image's manifest or, with Manifests, an index.
type manifest struct {
	SchemaVersion int          `json:"schemaVersion"`
	MediaType     string       `json:"mediaType"`
	Manifests     []descriptor `json:"manifests,omitempty"`
	Config        descriptor   `json:"config,omitzero"`
	Layers        []descriptor `json:"layers,omitempty"`
}

type imageConfig struct {
	platform
	Created time.Time `json:"created"`
	Config  struct {
		User       string
		Env        []string
		Entrypoint []string
		WorkingDir string
		Labels     map[string]string
	} `json:"config"`
	RootFS struct {
		Type    string   `json:"type"`
		DiffIDs []string `json:"diff_ids"`
	} `json:"rootfs"`
}

// layout collects the files of an OCI image layout.
type layout struct{ entries []entry }

func digest(data []byte) string { return fmt.Sprintf("sha256:%x", sha256.Sum256(data)) }

func (l *layout) add(mediaType string, data []byte) descriptor {
	d := descriptor{MediaType: mediaType, Digest: digest(data), Size: len(data)}
	l.entries = append(l.entries, entry{name: "blobs/" + strings.Replace(d.Digest, ":", "/", 1), data: data})
	return d
}

func encode[T manifest | imageConfig](document T) []byte {
	text, _ := json.Marshal(document) // Both types hold only strings, numbers and a time.
	return text
}

func index(manifests ...descriptor) []byte {
	return encode(manifest{SchemaVersion: 2, MediaType: indexType, Manifests: manifests})
}

// image writes one archive that holds the image for every platform.
func (r release) image(name, bundlePath string) error {
	bundle, err := certificates(bundlePath)
	if err != nil {
		return err
	}
	l := &layout{entries: []entry{
		{name: "oci-layout", data: []byte(`{"imageLayoutVersion":"1.0.0"}`)}, {name: "blobs/"}, {name: "blobs/sha256/"},
	}}
	var images []descriptor
	for _, p := range r.platforms {
		image, err := r.addImage(l, p, bundle)
		if err != nil {
			return err
		}
		images = append(images, image)
	}
	all := l.add(indexType, index(images...))
	all.Annotations = map[string]string{
		"org.opencontainers.image.ref.name": r.version, "io.containerd.image.name": name + ":" + r.version,
	}
	archive, err := r.tar(append(l.entries, entry{name: "index.json", data: index(all)})...)
	if err != nil {
		return err
	}
	if err := r.write("spanlb-image.tar", archive); err != nil {
		return err
	}
	_, err = fmt.Fprintf(r.log, "%s:%s@%s\n", name, r.version, all.Digest)
	return err
}

func (r release) addImage(l *layout, p platform, bundle []byte) (descriptor, error) {
	files, err := r.rootFS(p, bundle)
	if err != nil {
		return descriptor{}, err
	}
	layer, err := compress(files)
	if err != nil {
		return descriptor{}, err
	}
	c := imageConfig{platform: p, Created: r.time}
	c.RootFS.Type, c.RootFS.DiffIDs = "layers", []string{digest(files)}
	c.Config.User, c.Config.WorkingDir = user, "/"
	c.Config.Env, c.Config.Entrypoint = []string{"PATH=/usr/bin"}, []string{"/usr/bin/spanlb"}
	c.Config.Labels = map[string]string{
		"org.opencontainers.image.title": "spanlb", "org.opencontainers.image.version": r.version,
		"org.opencontainers.image.licenses": "Apache-2.0",
	}
	image := l.add(manifestType, encode(manifest{
		SchemaVersion: 2, MediaType: manifestType, Config: l.add(configType, encode(c)),
		Layers: []descriptor{l.add(layerType, layer)},
	}))
	image.Platform = &p
	return image, nil
}

func (r release) rootFS(p platform, bundle []byte) ([]byte, error) {
	if p.OS != "linux" {
		return nil, fmt.Errorf("platform %s/%s: an image is for linux", p.OS, p.Architecture)
	}
	binary, err := r.binary(p)
	if err != nil {
		return nil, err
	}
	notices, err := r.notices(p)
	if err != nil {
		return nil, err
	}
	return r.tar(
		entry{name: "LICENSE", data: r.license},
		entry{name: noticesFile, data: notices},
		entry{name: "etc/"},
		entry{name: "etc/group", data: []byte("spanlb:x:65532:\n")},
		entry{name: "etc/passwd", data: []byte("spanlb:x:" + user + "::/:/sbin/nologin\n")},
		entry{name: "etc/ssl/"},
		entry{name: "etc/ssl/certs/"},
		entry{name: "etc/ssl/certs/ca-certificates.crt", data: bundle},
		entry{name: "usr/"},
		entry{name: "usr/bin/"},
		entry{name: "usr/bin/spanlb", data: binary, executable: true},
	)
}
