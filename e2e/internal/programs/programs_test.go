package programs

import (
	"archive/tar"
	"bytes"
	"compress/gzip"
	"crypto/sha256"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"runtime"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/spanlb/spanlb/e2e/internal/must"
)

// site is a release site whose programs hold their own name.
type site struct {
	files    map[string]string
	requests atomic.Int32
}

var (
	kubectlPath = "/v" + KubernetesVersion + "/bin/linux/" + runtime.GOARCH + "/kubectl"
	etcdName    = "etcd-v" + etcdVersion + "-linux-" + runtime.GOARCH
	etcdSums    = "/v" + etcdVersion + "/SHA256SUMS"
)

func (s *site) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	s.requests.Add(1)
	if content, ok := s.files[r.URL.Path]; ok {
		fmt.Fprint(w, content)
		return
	}
	http.NotFound(w, r)
}

func setup(t *testing.T) (Finder, *site) {
	t.Setenv("KUBEBUILDER_ASSETS", "")
	t.Setenv("PATH", t.TempDir())
	s := &site{files: map[string]string{}}
	for _, p := range all {
		path := strings.TrimSuffix(kubectlPath, "kubectl") + string(p)
		s.files[path] = "release " + string(p)
		s.files[path+".sha256"] = fmt.Sprintf("%x", sha256.Sum256([]byte(s.files[path])))
	}
	archive := etcdArchive(t)
	s.files["/v"+etcdVersion+"/"+etcdName+".tar.gz"] = string(archive)
	s.files[etcdSums] = fmt.Sprintf("%x  other.zip\n%x  %s.tar.gz\n",
		sha256.Sum256(nil), sha256.Sum256(archive), etcdName)
	server := httptest.NewServer(s)
	t.Cleanup(server.Close)
	return Finder{Cache: t.TempDir(), Progress: io.Discard, kubernetesSite: server.URL, etcdSite: server.URL}, s
}

func etcdArchive(t *testing.T) []byte {
	var buf bytes.Buffer
	zipped := gzip.NewWriter(&buf)
	archive := tar.NewWriter(zipped)
	for _, name := range []string{"etcdctl", "etcd"} {
		content := "release " + name
		must.OK(t, archive.WriteHeader(&tar.Header{Name: etcdName + "/" + name, Size: int64(len(content))}))
		fmt.Fprint(archive, content)
	}
	must.OK(t, archive.Close())
	must.OK(t, zipped.Close())
	return buf.Bytes()
}

func put(t *testing.T, dir, name, content string) {
	must.OK(t, os.WriteFile(filepath.Join(dir, name), []byte(content), 0o755))
}

func wantContent(t *testing.T, path, want string) {
	t.Helper()
	if got, err := os.ReadFile(path); err != nil || strings.TrimSpace(string(got)) != want {
		t.Errorf("%s holds %q (%v), want %q", path, got, err, want)
	}
}

func TestEachProgramComesFromTheFirstSourceThatHasIt(t *testing.T) {
	f, _ := setup(t)
	assets := t.TempDir()
	t.Setenv("KUBEBUILDER_ASSETS", assets)
	put(t, assets, "kube-apiserver", "assets")
	put(t, os.Getenv("PATH"), "kube-apiserver", "path")
	put(t, os.Getenv("PATH"), "kubectl", "path")
	for range 2 {
		dir, err := f.Folder(t.Context())
		must.OK(t, err)
		wantContent(t, filepath.Join(dir, "kube-apiserver"), "assets")
		wantContent(t, filepath.Join(dir, "kubectl"), "path")
		wantContent(t, filepath.Join(dir, "etcd"), "release etcd")
		wantContent(t, filepath.Join(dir, "kube-proxy"), "release kube-proxy")
	}
}

func TestRacingInstallersDownloadOnce(t *testing.T) {
	f, s := setup(t)
	var wg sync.WaitGroup
	for range 8 {
		wg.Go(func() {
			paths, err := f.Find(t.Context(), all...)
			if err != nil {
				t.Error(err)
			}
			for _, p := range all {
				wantContent(t, paths[p], "release "+string(p))
			}
		})
	}
	wg.Wait()
	if got := int(s.requests.Load()); got != 2*len(all) {
		t.Errorf("%d requests, want one download and one checksum for each of %d programs", got, len(all))
	}
}

func TestABadDownloadIsNotKept(t *testing.T) {
	for name, c := range map[string]struct {
		program Program
		spoil   func(files map[string]string)
		want    string
	}{
		"altered program":  {Kubectl, func(f map[string]string) { f[kubectlPath] += "!" }, "has the checksum"},
		"no checksum file": {Kubectl, func(f map[string]string) { delete(f, kubectlPath+".sha256") }, "404"},
		"unlisted archive": {Etcd, func(f map[string]string) { f[etcdSums] = "<html>" }, "has no checksum"},
	} {
		t.Run(name, func(t *testing.T) {
			f, s := setup(t)
			c.spoil(s.files)
			_, err := f.Find(t.Context(), c.program)
			for _, want := range []string{c.want, string(c.program), "Install micromamba", "KUBEBUILDER_ASSETS"} {
				if err == nil || !strings.Contains(err.Error(), want) {
					t.Errorf("error %v does not say %q", err, want)
				}
			}
			if left, _ := os.ReadDir(f.cached("release")); len(left) > 0 {
				t.Errorf("left in the cache: %v", left)
			}
		})
	}
}

func TestMicromamba(t *testing.T) {
	const wanted = "--override-channels --channel conda-forge kubernetes-server=" + KubernetesVersion
	const installer = `#!/bin/sh
PATH=/bin:/usr/bin
case "$*" in *"` + wanted + `"*) ;; *) exit 2;; esac
mkdir -p "$5/bin" && cd "$5/bin"
for p in etcd kube-apiserver kube-scheduler kube-controller-manager kube-proxy kubectl; do
	echo conda > $p; chmod +x $p
done
`
	for name, c := range map[string]struct{ script, want string }{
		"comes before the releases":       {installer, "conda"},
		"is passed over if it fails late": {installer + "exit 1\n", "release etcd"},
	} {
		t.Run(name, func(t *testing.T) {
			f, _ := setup(t)
			put(t, os.Getenv("PATH"), "micromamba", c.script)
			dir, err := f.Folder(t.Context())
			must.OK(t, err)
			wantContent(t, filepath.Join(dir, "etcd"), c.want)
		})
	}
}
