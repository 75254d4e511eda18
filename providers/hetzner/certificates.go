package hetzner

import (
	"context"
	"maps"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/hetznercloud/hcloud-go/v2/hcloud"

	"github.com/spanlb/spanlb/providers"
	"github.com/spanlb/spanlb/providers/internal/listing"
)

const (
	// certificatePart names a managed certificate among the pending creates.
	certificatePart = "certificate"
	// certificateLabel is set on a balancer before its first managed certificate is created, and removed after the last
	// is deleted. A balancer without it needs no listing of certificates. Its value is the newest certificate's id, so
	// that the certificate is found even if a listing is stale.
	certificateLabel = providers.TagPrefix + "cert"
	// stagingLabel is how Hetzner is asked for Let's Encrypt's staging service.
	stagingLabel = "HC-Use-Staging-CA"
	// reissueEvery keeps retries under Let's Encrypt's limit on failed validations.
	reissueEvery = 20 * time.Minute
)

type tlsState struct {
	// certificates are those for HTTPS ports, sorted, or none if they are not ready.
	certificates []int64
	// wanted is the id of the managed certificate for the Service's domains, issued or not.
	wanted int64
}

func newCertificates(api *hcloud.Client) *listing.Cache[*hcloud.Certificate] {
	return listing.New(listing.Source[*hcloud.Certificate]{
		ID:   func(c *hcloud.Certificate) string { return idText(c.ID) },
		Keys: func(c *hcloud.Certificate) []string { return indexKeys(c.Name, c.Labels) },
		List: listAllPages("certificates",
			func(ctx context.Context, page hcloud.ListOpts) ([]*hcloud.Certificate, *hcloud.Response, error) {
				return api.Certificate.List(ctx, hcloud.CertificateListOpts{ListOpts: page, Sort: sortByID})
			}),
		Lag:  listLag,
		Same: func(known, listed *hcloud.Certificate) bool { return maps.Equal(known.Labels, listed.Labels) },
	})
}

func managesCertificate(spec providers.Spec) bool {
	return terminatesTLS(spec) && managed(spec.Options)
}

func (op *operation) findCertificates(ctx context.Context) error {
	if op.tls = (tlsState{}); managesCertificate(op.Spec) {
		return op.findManaged(ctx)
	}
	return op.findUploaded(ctx)
}

func (op *operation) findUploaded(ctx context.Context) error {
	if !terminatesTLS(op.Spec) || managed(op.Spec.Options) {
		return nil
	}
	if err := op.certificates.Sync(ctx, op.Spec.Since); err != nil {
		return err
	}
	var ids []int64
	for _, name := range optCertificates.Get(op.Spec.Options) {
		c, ok := findByIDOrName(op.certificates, name)
		if !ok {
			return providers.NeedsUser(reasonCertificate, "the project has no certificate %q; upload it, or correct %s",
				name, optCertificates.Key)
		}
		if other, owned := providers.OwnerOf(c.Labels); owned && op.Spec.Owner.Admit(c.Labels) != nil {
			return providers.NeedsUser(reasonCertificate,
				"certificate %q is managed for a balancer of Service %s/%s, and goes with it; name another",
				name, other.Namespace, other.Service)
		}
		ids = append(ids, c.ID)
	}
	slices.Sort(ids)
	op.tls.certificates = slices.Compact(ids)
	return nil
}

func (op *operation) findManaged(ctx context.Context) error {
	owned, inUse, err := op.ownCertificates(ctx)
	if err != nil {
		return err
	}
	// An adopted balancer's own certificate stays in use if its domains match, but spanlb does not take it over.
	domains := domainSet(optManagedDomains.Get(op.Spec.Options))
	candidates := slices.Concat(owned, inUse)
	i := slices.IndexFunc(candidates, func(c *hcloud.Certificate) bool {
		return c.Type == hcloud.CertificateTypeManaged && slices.Equal(domainSet(c.DomainNames), domains)
	})
	var c *hcloud.Certificate
	if i >= 0 {
		c = candidates[i]
	} else if c, err = op.createCertificate(ctx, domains); err != nil {
		return err
	}
	op.tls.wanted = c.ID
	op.Seen(certificatePart)
	if err := op.setCertificateLabel(ctx, idText(c.ID)); err != nil {
		return err
	}
	switch {
	case c.Status == nil || c.Status.Issuance == hcloud.CertificateStatusTypePending:
		op.Defer(providers.Working(3*time.Second, "waiting for certificate %q to be issued", c.Name))
		return nil
	case c.Status.Issuance == hcloud.CertificateStatusTypeCompleted:
		op.tls.certificates = []int64{c.ID}
	}
	if c.Status.IsFailed() {
		return op.reissue(ctx, c)
	}
	return nil
}

func domainSet(domains []string) []string {
	return slices.Compact(slices.Sorted(slices.Values(domains)))
}

// ownCertificates returns the certificates with the owner's labels, and the others that the balancer's ports use.
func (op *operation) ownCertificates(ctx context.Context) (owned, others []*hcloud.Certificate, err error) {
	if err := op.certificates.Sync(ctx, op.Spec.Since); err != nil {
		return nil, nil, err
	}
	known := op.certificatesInUse()
	if op.lb != nil {
		if id, err := strconv.ParseInt(op.lb.labels[certificateLabel], 10, 64); err == nil {
			known = append(known, id)
		}
	}
	for _, id := range known {
		e, listed := op.certificates.Get(idText(id))
		if !listed {
			if e.Value, err = op.readCertificate(ctx, id); err != nil {
				return nil, nil, err
			}
		}
		if e.Value != nil && op.Spec.Owner.Admit(e.Value.Labels) != nil && slices.Contains(op.certificatesInUse(), id) {
			others = append(others, e.Value)
		}
	}
	for _, e := range op.certificates.Find(ownerKey(op.Spec.Owner)) {
		if op.Spec.Owner.Admit(e.Value.Labels) == nil {
			owned = append(owned, e.Value)
		}
	}
	return owned, others, nil
}

// readCertificate returns nil if the certificate is gone.
func (op *operation) readCertificate(ctx context.Context, id int64) (*hcloud.Certificate, error) {
	c, _, err := op.api.Certificate.GetByID(ctx, id)
	switch {
	case err != nil:
		return nil, explain(err, "read a certificate")
	case c == nil:
		op.certificates.Remove(idText(id))
	default:
		op.certificates.Put(c)
	}
	return c, nil
}

func (op *operation) certificatesInUse() (ids []int64) {
	if op.lb != nil {
		for _, s := range op.lb.services {
			ids = append(ids, s.certificates...)
		}
	}
	slices.Sort(ids)
	return slices.Compact(ids)
}

func (op *operation) createCertificate(ctx context.Context, domains []string) (*hcloud.Certificate, error) {
	if err := op.verifyUnchanged(ctx); err != nil {
		return nil, err
	}
	opts := hcloud.CertificateCreateOpts{
		Name: op.Spec.Owner.Name("certificate " + strings.Join(domains, ",")),
		Type: hcloud.CertificateTypeManaged, DomainNames: domains, Labels: op.Spec.Owner.Tags(),
	}
	if name, ok := optManagedName.Lookup(op.Spec.Options); ok {
		unique := opts.Name[len(opts.Name)-8:]
		if opts.Name = op.qualifiedName(name); len(op.certificates.Find(nameKey(opts.Name))) > 0 {
			opts.Name += "-" + unique // The certificate for the old domains still has the name.
		}
	}
	if optManagedStaging.Get(op.Spec.Options) {
		opts.Labels[stagingLabel] = "true"
	}
	result, _, err := op.api.Certificate.CreateCertificate(ctx, opts)
	if taken := hcloud.IsError(err, hcloud.ErrorCodeUniquenessError); taken || (err != nil && !changedNothing(err)) {
		op.certificates.Expire()
		op.RecordCreate(certificatePart, err)
		if taken {
			return nil, providers.Retry(err,
				"a certificate named %q exists, but Hetzner does not list it as this balancer's", opts.Name)
		}
	}
	if err != nil {
		return nil, explain(err, "create a managed certificate")
	}
	op.certificates.Put(result.Certificate)
	op.recentlyIssued.put(result.Certificate.ID, struct{}{})
	op.Changed("created certificate %s", opts.Name)
	return result.Certificate, nil
}

// reissue reports a failed issuance or renewal, and asks Hetzner to retry at most once per reissueEvery.
func (op *operation) reissue(ctx context.Context, c *hcloud.Certificate) error {
	if !op.recentlyIssued.has(c.ID) && op.Spec.Owner.Admit(c.Labels) == nil {
		op.recentlyIssued.put(c.ID, struct{}{})
		if _, _, err := op.api.Certificate.RetryIssuance(ctx, c); err != nil {
			return explain(err, "have certificate "+c.Name+" issued again")
		}
		op.Changed("asked again for certificate %s", c.Name)
	}
	why := "no reason"
	if c.Status.Error != nil {
		why = describe(*c.Status.Error)
	}
	return providers.NeedsUser(reasonCertificate,
		"Hetzner cannot issue certificate %q and gives %s; its domains must be in a zone of Hetzner's DNS", c.Name, why)
}

// deleteOldCertificates deletes the owner's managed certificates that are neither in use nor wanted.
func (op *operation) deleteOldCertificates(ctx context.Context) error {
	if op.lb.labels[certificateLabel] == "" {
		return nil
	}
	owned, _, err := op.ownCertificates(ctx)
	if err != nil {
		return err
	}
	kept := managesCertificate(op.Spec) || op.Pending(certificatePart)
	for _, c := range owned {
		if c.ID == op.tls.wanted || slices.Contains(op.certificatesInUse(), c.ID) {
			kept, err = true, op.inheritCertificate(ctx, c)
		} else {
			err = op.deleteCertificate(ctx, c)
		}
		if err != nil {
			return err
		}
	}
	if kept {
		return nil
	}
	return op.setCertificateLabel(ctx, "")
}

func (op *operation) setCertificateLabel(ctx context.Context, id string) error {
	if op.lb.labels[certificateLabel] == id {
		return nil
	}
	labels := mergeLabels(op.lb.labels, map[string]string{certificateLabel: id})
	if id == "" {
		delete(labels, certificateLabel)
	}
	return op.updateBalancer(ctx, change{verb: "update", what: "the labels"},
		hcloud.LoadBalancerUpdateOpts{Labels: labels})
}

// inheritCertificate moves a certificate to this install after a take-over.
func (op *operation) inheritCertificate(ctx context.Context, c *hcloud.Certificate) error {
	labels := mergeLabels(c.Labels, op.Spec.Owner.Tags())
	if maps.Equal(labels, c.Labels) {
		return nil
	}
	updated, _, err := op.api.Certificate.Update(ctx, c, hcloud.CertificateUpdateOpts{Labels: labels})
	if err != nil {
		return explain(err, "label certificate "+c.Name)
	}
	op.certificates.Put(updated)
	op.Changed("updated the labels of certificate %s", c.Name)
	return nil
}

// deleteCertificates runs before the balancer is deleted. List looks only at balancers, so a certificate that a crash
// left without its balancer would never be found.
func (op *operation) deleteCertificates(ctx context.Context) error {
	owned, _, err := op.ownCertificates(ctx)
	if err != nil {
		return err
	}
	for _, c := range owned {
		if op.lb != nil {
			for _, port := range sortedKeys(op.lb.services) {
				if !slices.Contains(op.lb.services[port].certificates, c.ID) {
					continue
				}
				if err := op.deleteService(ctx, port); err != nil {
					return err
				}
			}
		}
		if err := op.deleteCertificate(ctx, c); err != nil {
			return err
		}
	}
	return op.AwaitCreate(certificatePart)
}

// deleteCertificate skips a certificate that someone has put on another balancer.
func (op *operation) deleteCertificate(ctx context.Context, listed *hcloud.Certificate) error {
	c, err := op.readCertificate(ctx, listed.ID)
	if err != nil || c == nil || op.Spec.Owner.Admit(c.Labels) != nil {
		return err
	}
	byOther := func(u hcloud.CertificateUsedByRef) bool { return op.lb == nil || u.ID != op.lb.id }
	if slices.ContainsFunc(c.UsedBy, byOther) {
		return nil
	}
	if _, err := op.api.Certificate.Delete(ctx, c); err != nil && !hcloud.IsError(err, hcloud.ErrorCodeNotFound) {
		return explain(err, "delete certificate "+c.Name)
	}
	op.certificates.Remove(idText(c.ID))
	op.Changed("deleted certificate %s", c.Name)
	return nil
}
