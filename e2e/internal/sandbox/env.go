package sandbox

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"regexp"
	"strings"

	"github.com/spanlb/spanlb/e2e/internal/programs"
	"github.com/spanlb/spanlb/e2e/internal/sim/azure"
)

const envHeader = "# Written by spanlb-sandbox, and removed when it stops.\n"

// EnvFile is the path that [Sandbox.WriteEnv] writes.
func (s *Sandbox) EnvFile() string { return s.file("env") }

// WriteEnv writes the file that points a shell at the sandbox. Scripts take its existence to mean
// that the sandbox is ready, so it is written atomically.
func (s *Sandbox) WriteEnv(ctx context.Context) error {
	if err := s.linkKubectl(ctx); err != nil {
		return err
	}
	variables, err := s.CloudVariables()
	if err != nil {
		return err
	}
	variables = append(variables, [][2]string{
		{"KUBECONFIG", s.Kubeconfig}, {"SPANLB_DNS", s.Controller.DNS}, {"SPANLB_SIM", s.SimURL},
		{"SPANLB_SANDBOX_PID", fmt.Sprint(os.Getpid())},
	}...)
	text := envHeader + "export PATH=" + Quote(s.file("bin")) + ":\"$PATH\"\n"
	for _, v := range variables {
		text += "export " + v[0] + "=" + Quote(v[1]) + "\n"
	}
	draft := s.file(".env.draft")
	if err := os.WriteFile(draft, []byte(text), 0o600); err != nil {
		return err
	}
	s.OnStop(func() { _ = s.removeEnv() })
	return os.Rename(draft, s.EnvFile())
}

// CloudVariables returns the names and values that point the clouds' own tools at the simulators. It writes GCP's key
// file.
func (s *Sandbox) CloudVariables() ([][2]string, error) {
	key := s.file("gcp-key.json")
	return [][2]string{
		{"HCLOUD_ENDPOINT", s.HetznerURL}, {"HCLOUD_TOKEN", HetznerToken},
		{"LINODE_URL", s.LinodeURL}, {"LINODE_TOKEN", LinodeToken},
		{"AWS_ENDPOINT_URL", s.AWSURL}, {"AWS_ACCESS_KEY_ID", AWSAccessKeyID},
		{"AWS_SECRET_ACCESS_KEY", AWSSecretAccessKey}, {"AWS_EC2_METADATA_DISABLED", "true"},
		{"CLOUDSDK_API_ENDPOINT_OVERRIDES_COMPUTE", s.GCPURL + "/compute/v1/"}, {"GOOGLE_APPLICATION_CREDENTIALS", key},
		{"AZURE_RESOURCE_MANAGER_ENDPOINT", s.AzureURL}, {"AZURE_AUTHORITY_HOST", s.AzureURL},
		{"AZURE_SUBSCRIPTION_ID", azure.Subscription}, {"AZURE_TENANT_ID", azure.TenantID},
		{"AZURE_CLIENT_ID", azure.ClientID}, {"AZURE_CLIENT_SECRET", azure.ClientSecret},
	}, os.WriteFile(key, s.GCP.Key(s.GCPURL), 0o600)
}

// removeEnv refuses to delete a file that no sandbox wrote, since "env" is a common name.
func (s *Sandbox) removeEnv() error {
	text, err := os.ReadFile(s.EnvFile())
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	if !strings.HasPrefix(string(text), envHeader) {
		return fmt.Errorf("%s is not a sandbox's: move it, or choose another folder", s.EnvFile())
	}
	return os.Remove(s.EnvFile())
}

// linkKubectl links kubectl into the sandbox's bin folder. Its own folder also holds a kubelet and
// other programs, which should not be on the user's PATH.
func (s *Sandbox) linkKubectl(ctx context.Context) error {
	paths, err := programs.Finder{Progress: s.opts.Progress}.Find(ctx, programs.Kubectl)
	link := s.file("bin/kubectl")
	if err != nil || paths[programs.Kubectl] == link {
		return err
	}
	if err := os.MkdirAll(s.file("bin"), 0o700); err != nil {
		return err
	}
	if _, err := os.Readlink(link); err == nil {
		if err := os.Remove(link); err != nil {
			return err
		}
	}
	if err := os.Symlink(paths[programs.Kubectl], link); !errors.Is(err, fs.ErrExist) {
		return err
	}
	return nil // the user's own kubectl is there
}

var plainWord = regexp.MustCompile(`^[\w@%+=:,./-]+$`)

// Quote makes text one word of a POSIX shell.
func Quote(text string) string {
	if plainWord.MatchString(text) {
		return text
	}
	return "'" + strings.ReplaceAll(text, "'", `'\''`) + "'"
}
