// Package sandbox runs spanlb with no cloud: a real Kubernetes control plane,
// a stand-in for the kubelet, the cloud simulators with a CloudAccount each,
// and the controller as a child process.
//
// # In a test
//
//	func TestMain(m *testing.M) { sandbox.Main(m) }
//
//	func TestWeb(t *testing.T) {
//		s := sandbox.ForTest(t, sandbox.Options{Nodes: []sandbox.Node{
//			{Name: "a", Provider: "hetzner", Region: "nbg1"},
//			{Name: "b", Provider: "linode", Region: "us-east"},
//		}})
//		err := s.Apply(ctx, manifests)               // or s.Client, s.Clientset
//		balancers := s.Balancers()                   // or s.Hetzner, s.Linode, s.AWS
//		answer, err := s.Controller.Lookup(ctx, sandbox.Hostname("default", "web"))
//		reply, err := s.Get(ctx, answer.IPv4[0], 80) // which Pod answered
//		lift := s.World.Inject(sim.Fault{Kind: sim.Hang, Provider: "linode"})
//		s.Controller.Kill()
//		err = s.Controller.Start(ctx)
//	}
//
// A sandbox takes about ten seconds of CPU to start, so share one between subtests that have a
// namespace each. Package build makes Services, Pods and other objects, and package wait polls for
// a condition.
//
// # The real data path
//
// With [Options.Netns], each node is a network namespace that runs the real
// kube-proxy, and each Pod a process. Such a test has the build tag e2e and
// calls [MainIsolated] instead of [Main]. Those sandboxes run one at a time.
// [Sandbox.NodeHost] and package netns add hosts, links and programs.
//
// # What is simulated
//
// A Pod answers HTTP and UDP on every port with a [pod.Reply]. It is ready at
// once, or after its readinessProbe's initialDelaySeconds, unless it has
// [kubelet.ReadyAnnotation]; it serves through a preStop sleep. A Node is given
// the addresses that it lacks, unless it has [machines.KeepAddressesAnnotation].
package sandbox
