package cli

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"time"

	"github.com/go-logr/logr"
	"github.com/spf13/cobra"
	"github.com/spf13/pflag"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	corev1client "k8s.io/client-go/kubernetes/typed/core/v1"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"
	"k8s.io/klog/v2"
	"sigs.k8s.io/controller-runtime/pkg/log"

	"github.com/spanlb/spanlb/orchestrator"
)

const requestTimeout = time.Minute

// reportFlags belong to plan, status, doctor and gc.
type reportFlags struct {
	config   configFlags
	takeOver string
	// recorded holds the flags above, which the controller records for the commands.
	recorded *pflag.FlagSet

	kubeconfig, context string
	controllerNamespace string
	namespace           string
	allNamespaces       bool
	output              string
}

func (f *reportFlags) bind(cmd *cobra.Command) {
	f.recorded = pflag.NewFlagSet("controller", pflag.ContinueOnError)
	f.config.bind(f.recorded)
	f.recorded.StringVar(&f.takeOver, "take-over", "", "the controller's --take-over")
	fs := cmd.Flags()
	fs.AddFlagSet(f.recorded)
	if cmd.Name() != "plan" {
		// These flags are seldom needed, so hide them to keep the help short.
		f.recorded.VisitAll(func(flag *pflag.Flag) { flag.Hidden = flag.Name != "cluster-id" })
	}
	f.recorded.Lookup("take-over").Hidden = true

	fs.StringVar(&f.kubeconfig, "kubeconfig", "", "the kubeconfig file; by default $KUBECONFIG or ~/.kube/config")
	fs.StringVar(&f.context, "context", "", "the kubeconfig's context to use")
	fs.StringVar(&f.controllerNamespace, "controller-namespace", defaultNamespace,
		"where the controller runs; its flags are read from there")
	fs.StringVarP(&f.output, "output", "o", "table", "table or json")
	complete(cmd, "output", cobra.FixedCompletions([]string{"table", "json"}, cobra.ShellCompDirectiveNoFileComp))
	complete(cmd, "context", f.completeContexts)
}

func (f *reportFlags) bindNamespace(cmd *cobra.Command, help string) {
	cmd.Flags().StringVarP(&f.namespace, "namespace", "n", "", help)
	cmd.Flags().BoolVarP(&f.allNamespaces, "all-namespaces", "A", false, "look at every namespace")
	complete(cmd, "namespace", f.completeNamespaces)
}

func (f *reportFlags) loader() clientcmd.ClientConfig {
	rules := clientcmd.NewDefaultClientConfigLoadingRules()
	rules.ExplicitPath = f.kubeconfig
	overrides := &clientcmd.ConfigOverrides{CurrentContext: f.context}
	overrides.Context.Namespace = f.namespace
	return clientcmd.NewNonInteractiveDeferredLoadingClientConfig(rules, overrides)
}

// connect finds the cluster and the namespace as kubectl does.
func (f *reportFlags) connect() (*rest.Config, string, error) {
	log.SetLogger(logr.Discard())
	klog.SetLogger(logr.Discard())
	loader := f.loader()
	config, err := loader.ClientConfig()
	if clientcmd.IsEmptyConfig(err) {
		return nil, "", errors.New("no cluster to talk to: give --kubeconfig or set $KUBECONFIG")
	}
	if err != nil {
		return nil, "", fmt.Errorf("kubeconfig: %w", err)
	}
	config.QPS, config.Timeout = -1, requestTimeout
	namespace, _, err := loader.Namespace()
	return config, namespace, err
}

// commands turns the flags into what the orchestrator takes.
func (f *reportFlags) commands(cmd *cobra.Command, live bool) (c orchestrator.Commands, err error) {
	if f.output != "table" && f.output != "json" {
		return c, fmt.Errorf("--output %q: want table or json", f.output)
	}
	c = orchestrator.Commands{
		ControllerNamespace: f.controllerNamespace, Namespace: cmp.Or(f.namespace, metav1.NamespaceDefault),
		AllNamespaces: f.allNamespaces, JSON: f.output == "json",
		In: interruptible{cmd.Context(), cmd.InOrStdin()}, Out: cmd.OutOrStdout(), Err: cmd.ErrOrStderr(),
	}
	if live {
		if c.Kubernetes, c.Namespace, err = f.connect(); err != nil {
			return c, err
		}
		if err := f.readRecorded(cmd.Context(), c.Kubernetes, c.Err); err != nil {
			return c, err
		}
	}
	c.TakeOver = f.takeOver
	c.Config, err = f.config.config()
	return c, err
}

// readRecorded gives each flag that is not on the command line the controller's value.
func (f *reportFlags) readRecorded(ctx context.Context, config *rest.Config, notes io.Writer) error {
	core, err := corev1client.NewForConfig(config)
	if err != nil {
		return err
	}
	stored, err := core.ConfigMaps(f.controllerNamespace).Get(ctx, recordName, metav1.GetOptions{})
	if apierrors.IsNotFound(err) || apierrors.IsForbidden(err) {
		if !f.recorded.Changed("cluster-id") {
			fmt.Fprintf(notes, "note: the controller's flags could not be read from namespace %s (%s); "+
				"give --controller-namespace, or the flags themselves\n",
				f.controllerNamespace, apierrors.ReasonForError(err))
		}
		return nil
	}
	if err != nil {
		return fmt.Errorf("reaching the cluster: %w", err)
	}
	if err := f.applyRecorded(stored.Data[recordKey]); err != nil {
		return fmt.Errorf("ConfigMap %s/%s: %w; restart the controller to write it again",
			stored.Namespace, stored.Name, err)
	}
	return nil
}

func (f *reportFlags) applyRecorded(text string) error {
	var args []string
	if err := json.Unmarshal([]byte(text), &args); err != nil {
		return err
	}
	// A newer controller may record flags that this build does not know.
	f.recorded.ParseErrorsAllowlist.UnknownFlags = true
	f.recorded.SetOutput(io.Discard)
	return f.recorded.ParseAll(args, func(flag *pflag.Flag, value string) error {
		if flag.Changed {
			return nil
		}
		return flag.Value.Set(value)
	})
}

// interruptible lets Ctrl-C end a wait for standard input.
type interruptible struct {
	ctx context.Context
	in  io.Reader
}

func (r interruptible) Read(p []byte) (int, error) {
	var (
		n      int
		err    error
		buffer = make([]byte, min(len(p), 64<<10))
		done   = make(chan struct{})
	)
	go func() {
		n, err = r.in.Read(buffer)
		close(done)
	}()
	select {
	case <-done:
		return copy(p, buffer[:n]), err
	case <-r.ctx.Done():
		return 0, r.ctx.Err()
	}
}
