package cli

import (
	"context"
	"encoding/json"

	"github.com/spf13/pflag"
	corev1ac "k8s.io/client-go/applyconfigurations/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/manager"
)

// The leader records its configuration in its own namespace, so that the other
// commands need not be given the same flags again.
const (
	recordName = "spanlb-config"
	recordKey  = "args"
)

// recordedArgs returns those of the given flags that affect the output of the other commands.
func recordedArgs(given *pflag.FlagSet) []string {
	shared := pflag.NewFlagSet("", pflag.ContinueOnError)
	new(configFlags).bind(shared)
	new(dnsFlags).bindExplained(shared)
	args := []string{}
	given.Visit(func(f *pflag.Flag) {
		if shared.Lookup(f.Name) == nil && f.Name != "take-over" {
			return
		}
		values := []string{f.Value.String()}
		if list, ok := f.Value.(pflag.SliceValue); ok {
			values = list.GetSlice()
		}
		for _, value := range values {
			args = append(args, "--"+f.Name+"="+value)
		}
	})
	return args
}

// record writes the arguments to the ConfigMap when this replica becomes the leader. The control loops do not need
// them, so a failure is only logged.
func record(mgr manager.Manager, namespace string, args []string) error {
	text, err := json.Marshal(args)
	if err != nil {
		return err
	}
	return mgr.Add(manager.RunnableFunc(func(ctx context.Context) error {
		object := corev1ac.ConfigMap(recordName, namespace).WithData(map[string]string{recordKey: string(text)})
		err := mgr.GetClient().Apply(ctx, object, client.FieldOwner("spanlb"), client.ForceOwnership)
		if err != nil && ctx.Err() == nil {
			mgr.GetLogger().Error(err, "recording the configuration; status, doctor and gc will need the flags",
				"configMap", recordName)
		}
		return nil
	}))
}
