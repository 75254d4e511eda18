package balancerloop

import (
	"context"
	"crypto/tls"
	"hash/maphash"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/types"

	"github.com/spanlb/spanlb/providers"
)

const reasonNoCertificate = "CertificateUnavailable"

var chainSeed = maphash.MakeSeed()

// certificates puts the TLS Secrets in the spec. They are read on each call
// and never watched, so a rotation arrives within one resync and spanlb cannot
// list anyone's Secrets.
func (r *reconciliation) certificates(
	ctx context.Context, names []string, spec *providers.Spec, running bool,
) (warnings []providers.Problem, err error) {
	for _, name := range names {
		certificate, err := r.certificate(ctx, name)
		switch e := providers.AsError(err); {
		case e == nil:
			if spec.Certificates == nil {
				spec.Certificates = map[string]providers.Certificate{}
			}
			spec.Certificates[name] = certificate
		case e.Kind == providers.KindNeedsUser && running:
			warnings = append(warnings, e.Problem)
		default:
			return nil, err
		}
	}
	var hash maphash.Hash
	hash.SetSeed(chainSeed)
	for _, name := range names {
		_, _ = hash.Write(spec.Certificates[name].Chain) // It never fails.
	}
	if sum := hash.Sum64(); sum != r.chainHash {
		// The next write rotates a certificate, so it must not be reported as drift.
		r.chainHash, r.converged = sum, false
	}
	return warnings, nil
}

func (r *reconciliation) certificate(ctx context.Context, name string) (c providers.Certificate, err error) {
	var secret corev1.Secret
	switch err := r.View.Reader.Get(ctx, types.NamespacedName{Namespace: r.rb.Namespace, Name: name}, &secret); {
	case apierrors.IsNotFound(err):
		return c, providers.NeedsUser(reasonNoCertificate,
			"there is no Secret %q in namespace %s; create it, with type kubernetes.io/tls", name, r.rb.Namespace)
	case apierrors.IsForbidden(err):
		return c, providers.NeedsUser(reasonNoCertificate,
			"spanlb may not read Secrets in namespace %s; give its ServiceAccount the verb get on %q",
			r.rb.Namespace, name)
	case err != nil:
		return c, providers.Retry(err, "the Secret %q could not be read", name)
	}
	c = providers.Certificate{Chain: secret.Data[corev1.TLSCertKey], Key: secret.Data[corev1.TLSPrivateKeyKey]}
	if _, err := tls.X509KeyPair(c.Chain, c.Key); err != nil {
		// Leave out the parser's error, which could quote the key.
		return providers.Certificate{}, providers.NeedsUser(reasonNoCertificate,
			"the Secret %q needs a PEM certificate in tls.crt and its key in tls.key", name)
	}
	return c, nil
}
