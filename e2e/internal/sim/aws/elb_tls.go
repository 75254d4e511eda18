package aws

import (
	"cmp"
	"maps"
	"slices"

	"github.com/spanlb/spanlb/e2e/internal/sim/lists"
)

// sslPolicies gives the protocol versions of each security policy.
var sslPolicies = func() map[string][]string {
	all := []string{"TLSv1", "TLSv1.1", "TLSv1.2", "TLSv1.3"}
	policies := map[string][]string{}
	add := func(versions []string, names ...string) {
		for _, name := range names {
			policies["ELBSecurityPolicy-"+name] = versions
		}
	}
	add(all[:3], "2016-08", "2015-05", "FS-2018-06")
	add(all[1:3], "TLS-1-1-2017-01", "FS-1-1-2019-08")
	add(all[2:3], "TLS-1-2-2017-01", "TLS-1-2-Ext-2018-06", "FS-1-2-2019-08", "FS-1-2-Res-2019-08",
		"FS-1-2-Res-2020-10")
	add(all, "TLS13-1-0-2021-06", "TLS13-1-0-FIPS-2023-04")
	add(all[1:], "TLS13-1-1-2021-06", "TLS13-1-1-FIPS-2023-04")
	add(all[2:], "TLS13-1-2-2021-06", "TLS13-1-2-Res-2021-06", "TLS13-1-2-Ext1-2021-06", "TLS13-1-2-Ext2-2021-06",
		"TLS13-1-2-FIPS-2023-04")
	add(all[3:], "TLS13-1-3-2021-06", "TLS13-1-3-FIPS-2023-04")
	return policies
}()

// alpnPolicies gives the protocols that each policy offers, best first.
var alpnPolicies = map[string][]string{
	"None": nil, "HTTP1Only": {"http/1.1", "http/1.0"}, "HTTP2Only": {"h2"},
	"HTTP2Optional": {"http/1.1", "http/1.0", "h2"}, "HTTP2Preferred": {"h2", "http/1.1", "http/1.0"},
}

func (c *call) parseTLS(s *ListenerSettings) (err error) {
	alpn, hasCertificate := c.strs("AlpnPolicy"), len(c.list("Certificates")) > 0
	if s.Protocol != protocolTLS {
		if hasCertificate || c.has("SslPolicy") || len(alpn) > 0 {
			return validation("A certificate, security policy or ALPN policy cannot be specified for %s listeners",
				s.Protocol)
		}
		s.Certificate, s.SSLPolicy, s.ALPN = "", "", ""
		return nil
	}
	if hasCertificate || s.Certificate == "" {
		if s.Certificate, err = c.oneCertificate(); err != nil {
			return err
		}
	}
	s.SSLPolicy = c.strOr("SslPolicy", cmp.Or(s.SSLPolicy, defaultSSLPolicy))
	if sslPolicies[s.SSLPolicy] == nil {
		return unknownPolicy(s.SSLPolicy)
	}
	s.ALPN = c.strOr("AlpnPolicy.member.1", cmp.Or(s.ALPN, "None"))
	if _, known := alpnPolicies[s.ALPN]; !known || len(alpn) > 1 {
		return refuse("ALPNPolicyNotFound", "The ALPN policy %v is not supported", alpn)
	}
	return nil
}

func unknownPolicy(name string) error {
	return refuse("SSLPolicyNotFound", "SSL policy '%s' not found", name)
}

func (c *call) oneCertificate() (string, error) {
	list := c.list("Certificates")
	if len(list) != 1 {
		return "", validation("Exactly one certificate must be specified")
	}
	if list[0].has("IsDefault") {
		return "", validation("You cannot set the isDefault parameter for a certificate")
	}
	arn := list[0].str("CertificateArn")
	_, err := lookup(c, kind{"CertificateNotFound", "certificate"}, c.Certificates, arn)
	return arn, err
}

func renderCertificate(arn string, isDefault bool) fields {
	return fields{text("CertificateArn", arn), flag("IsDefault", isDefault)}
}

func describeListenerCertificates(c *call, l *Listener) (fields, error) {
	var list []*Resource
	if l.Certificate != "" {
		for i, arn := range append([]string{l.Certificate}, l.Certificates...) {
			list = append(list, &Resource{ID: arn, Serial: i})
		}
	}
	return elbPage(c, "Certificates", list, func(r *Resource) fields { return renderCertificate(r.ID, r.Serial == 0) })
}

func addListenerCertificates(c *call, l *Listener) (fields, error) {
	arn, err := c.oneCertificate()
	count := 0
	for _, other := range byID(c.LoadBalancers, l.LoadBalancer).listeners {
		count += len(other.Certificates)
	}
	switch {
	case err != nil:
		return nil, err
	case l.Protocol != protocolTLS:
		return nil, validation("Certificates cannot be added to %s listeners", l.Protocol)
	case slices.Contains(l.Certificates, arn):
	case count >= c.cloud.limits.Certificates:
		return nil, refuse("TooManyCertificates",
			"The quota for the number of certificates per load balancer has been reached")
	default:
		l.Certificates = append(l.Certificates, arn)
	}
	return fields{nested("Certificates", nested("member", renderCertificate(arn, false)...))}, nil
}

func removeListenerCertificates(c *call, l *Listener) (fields, error) {
	list := c.list("Certificates")
	if len(list) != 1 {
		return nil, validation("Exactly one certificate must be specified")
	}
	arn := list[0].str("CertificateArn")
	if arn == l.Certificate && !slices.Contains(l.Certificates, arn) {
		return nil, refuse("OperationNotPermitted", "The default certificate cannot be removed")
	}
	l.Certificates = lists.Without(l.Certificates, arn)
	return nil, nil
}

func describeSSLPolicies(c *call) (fields, error) {
	names := c.strs("Names")
	for _, name := range names {
		if sslPolicies[name] == nil {
			return nil, unknownPolicy(name)
		}
	}
	if len(names) == 0 {
		names = slices.Sorted(maps.Keys(sslPolicies))
	}
	return fields{members("SslPolicies", names, func(name string) fields {
		return fields{
			text("Name", name), memberTexts("SslProtocols", sslPolicies[name]),
			memberTexts("SupportedLoadBalancerTypes", []string{"network"}),
		}
	})}, nil
}
