package kubelet

import (
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/yaml"

	"github.com/spanlb/spanlb/e2e/internal/must"
)

func TestPreStopSleep(t *testing.T) {
	for hook, want := range map[string]time.Duration{
		`{sleep: {seconds: 7}}`:                                     7 * time.Second,
		`{exec: {command: [/bin/sleep, "3"]}}`:                      3 * time.Second,
		`{exec: {command: [sh, -c, "sleep 1.5 && nginx -s quit"]}}`: 1500 * time.Millisecond,
		`{exec: {command: [asleep, "3"]}}`:                          0,
		`{httpGet: {port: 80}}`:                                     0,
	} {
		var p corev1.Pod
		manifest := `spec: {containers: [{name: a}, {name: b, lifecycle: {preStop: ` + hook + `}}]}`
		must.OK(t, yaml.UnmarshalStrict([]byte(manifest), &p))
		if got := preStopSleep(&p); got != want {
			t.Errorf("%s: %v, want %v", hook, got, want)
		}
	}
}
