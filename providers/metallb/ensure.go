package metallb

import (
	"context"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/utils/ptr"

	"github.com/spanlb/spanlb/providers"
	"github.com/spanlb/spanlb/providers/internal/targets"
	"github.com/spanlb/spanlb/regions"
)

// pass is one call of Ensure.
type pass struct {
	*driver
	spec providers.Spec
	site site
	id   string
	// resync is set when the child comes from a listing that others share.
	resync bool
	out    providers.Outcome
}

func (d *driver) Ensure(ctx context.Context, spec providers.Spec) (providers.Outcome, error) {
	if len(spec.Families) == 0 {
		spec.Families = []corev1.IPFamily{corev1.IPv4Protocol}
	}
	namespace, name := locate(spec)
	p := &pass{driver: d, spec: spec, site: d.sites.byName[spec.Owner.Region], id: namespace + "/" + name}
	child, err := p.read(ctx)
	switch {
	case err != nil:
	case child != nil && child.DeletionTimestamp != nil:
		err = terminating(child)
	case spec.Mode == providers.Serve:
		err = p.serve(ctx, child)
	case child != nil:
		err = p.close(ctx, child)
	}
	return p.out, err
}

// read returns the child, or nil. One from a listing may be old, but a write
// goes through only if it is still as it was.
func (p *pass) read(ctx context.Context) (*corev1.Service, error) {
	if p.spec.Mode == providers.Serve && p.children.Synced(p.spec.Since) {
		if e, ok := p.children.Get(p.id); ok && len(allocated(e.Value)) > 0 && p.spec.Owner.Admit(e.Value.Labels) == nil {
			p.resync = true
			return e.Value, nil
		}
	}
	return p.find(ctx, p.spec)
}

func (p *pass) write(ctx context.Context, have, want *corev1.Service) (*corev1.Service, error) {
	changes := differences(have, want)
	if len(changes) == 0 {
		return have, nil
	}
	saved, err := p.api.save(ctx, want)
	if err != nil {
		p.children.Expire()
		return nil, err
	}
	p.children.Put(saved)
	p.out.Changes = append(p.out.Changes, changes...)
	return saved, nil
}

func (p *pass) close(ctx context.Context, child *corev1.Service) error {
	want := child.DeepCopy()
	tag(want, p.spec, p.sites.account)
	shut(want)
	child, err := p.write(ctx, child, want)
	if err == nil {
		p.arrived(p.id)
		p.out.Balancer = balancerOf(child)
	}
	return err
}

func (p *pass) serve(ctx context.Context, child *corev1.Service) error {
	if p.site.name == "" {
		return p.sites.missing(p.spec.Owner.Region)
	}
	if child == nil {
		if len(p.spec.Adopt) > 0 {
			return providers.NeedsUser(providers.ReasonAdoptionFailed,
				"a site adopts nothing: limit spanlb.dev/adopt to a cloud, and take over a MetalLB address by listing it in %s", addressesAnnotation)
		}
		child = &corev1.Service{ObjectMeta: metav1.ObjectMeta{Namespace: p.spec.Owner.Namespace, Name: p.spec.Owner.Name("")}}
	}
	announcers, err := p.announcers(ctx, child)
	if err != nil {
		return err
	}
	if child, err = p.converge(ctx, child, announcers); err != nil {
		return err
	}
	return p.report(ctx, child, announcers)
}

// converge writes what differs. A child that cannot have the address it should
// still follows its ports and source ranges.
func (p *pass) converge(ctx context.Context, child *corev1.Service, announcers []string) (*corev1.Service, error) {
	spec, want := p.spec, child.DeepCopy()
	request, refusal := p.choose(ctx, child)
	switch {
	case refusal == nil:
		request.writeTo(want)
	case child.ResourceVersion == "" || providers.AsError(refusal).Kind != providers.KindNeedsUser:
		return nil, refusal
	default:
		spec.Families = child.Spec.IPFamilies
	}
	tag(want, spec, p.sites.account)
	p.recordNodes(want, announcers)
	reclass := child.Spec.Type == corev1.ServiceTypeLoadBalancer && ptr.Deref(child.Spec.LoadBalancerClass, "") != p.site.class
	if shape(&want.Spec, spec, p.site.class); reclass {
		demote(&want.Spec)
	}
	child, err := p.write(ctx, child, want)
	switch {
	case err != nil:
		return nil, err
	case reclass:
		return nil, providers.Working(time.Second, "moving the child Service to MetalLB's class")
	}
	p.out.AccessApplied = true
	return child, refusal
}

// recordNodes applies the spec's rules for targets. MetalLB itself chooses
// which of them announce.
func (p *pass) recordNodes(child *corev1.Service, announcers []string) {
	current := map[string]bool{}
	for _, name := range recordedNodes(child) {
		current[name] = slices.Contains(announcers, name)
	}
	choice := targets.Choose(p.spec, targets.Cloud[string]{Current: current, Key: func(n *regions.Node) (string, error) { return n.Name, nil }})
	names := make([]string, len(choice.Want))
	for i, t := range choice.Want {
		names[i] = t.Key
	}
	annotate(child, nodesAnnotation, strings.Join(names, ","))
	p.out.Standby, p.out.Unplaced = choice.Standby, choice.Unplaced
}

// report says how far MetalLB has come.
func (p *pass) report(ctx context.Context, child *corev1.Service, announcers []string) error {
	nodes := recordedNodes(child)
	own, others := partition(announcers, p.spec, nodes)
	addresses := onePerFamily(allocated(child), p.spec.Families)
	complete := addresses != nil && slices.Equal(addresses, requestOf(child).addresses)
	// An id fixes the create-only settings. Until the first address has come, the
	// user must be free to choose another pool.
	if complete || p.spec.ID != "" {
		p.out.Balancer, p.out.Targets, p.out.Healthy = balancerOf(child), len(nodes), min(len(own), len(nodes))
	}
	if !complete {
		return p.unallocated(ctx, child)
	}
	for _, r := range p.spec.Reserved {
		if slices.Contains(addresses, r.Prefix.Addr()) {
			p.out.Holds = append(p.out.Holds, r)
		}
	}
	published, err := p.site.publish(addresses, p.spec.Internal)
	if err != nil {
		return err
	}
	if len(others) > 0 {
		p.out.Warnings = append(p.out.Warnings, announcedElsewhere(child, others))
	}
	if len(own) > 0 || p.spec.Published {
		p.out.Addresses = published
	}
	if len(own) > 0 || len(p.spec.Targets) == 0 {
		p.arrived(p.id)
		return nil
	}
	switch waited := p.waited(p.id, reasonNotAnnounced); {
	case waited >= patience:
		p.out.Warnings = append(p.out.Warnings, notAnnounced(child, p.spec.Targets))
	case !p.spec.Published:
		return providers.Working(lookAgain(waited), "waiting for MetalLB to announce %v", addresses)
	}
	return nil
}
