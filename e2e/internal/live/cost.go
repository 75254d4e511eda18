package live

import (
	"fmt"

	"github.com/spanlb/spanlb/providers"
)

const hoursPerMonth = 730

// stateCost counts an hour for each balancer, since clouds bill every hour that has begun.
func (s *session) stateCost(at *site) {
	var count, atOnce int
	var total, dearest providers.Price
	for _, e := range at.experiments {
		if n := int64(e.Balancers); e.Lacks == "" {
			count, atOnce = count+e.Balancers, max(atOnce, e.Balancers)
			total.Cents += n * ((e.MonthlyPrice.Cents + hoursPerMonth - 1) / hoursPerMonth)
			total.Currency = e.MonthlyPrice.Currency
			dearest.Cents = max(dearest.Cents, n*e.MonthlyPrice.Cents)
		}
	}
	s.printf("  Cost: about %.2f %s before tax, traffic and address fees, for an hour of each public balancer (%d).",
		float64(total.Cents)/100, total.Currency, count)
	s.printf("  They exist at most %d at a time. What could not be deleted would cost up to %.2f %s a month.",
		atOnce, float64(dearest.Cents)/100, total.Currency)
	s.printf("  The cluster gets the namespace %s, with four Pods of %s on %s and %s,",
		at.Cluster, s.Image, at.Nodes[0].Name, at.Nodes[1].Name)
	s.printf("  and three LoadBalancer Services of a class that no controller serves.")
	for _, line := range at.touches() {
		s.printf("  %s", line)
	}
	s.printf("")
}

// touches says what the balancers change in the user's network.
func (s *site) touches() []string {
	switch name := s.Provider.Info().Name; {
	case name == "aws":
		return []string{"Each balancer gets a security group, and those nodes' groups get rules that admit it."}
	case name == "gcp" && s.WritesGCPFirewalls():
		return []string{
			"Those nodes' VPC network gets up to three firewall rules at a time, for the balancer's address alone.",
			"They open port 8080 and a health port of that address to the internet.",
		}
	case name == "gcp":
		return []string{"No firewall rule is written. Yours must admit this machine to port 8080, and Google's checks."}
	case name == "azure":
		return []string{
			"The network security groups of those nodes' subnets and interfaces get rules that open the Services'",
			"nodePorts on those nodes to the internet.",
			"Without a NAT gateway, joining a pool can change or cut those nodes' own way to the internet.",
		}
	}
	return nil
}

// tagged says how to find what the run has made in the cloud.
func (s *site) tagged() string {
	key, value := providers.ClusterTag(s.Cluster)
	text := fmt.Sprintf("the cloud's resources whose tag %s is %s", key, value)
	switch s.Provider.Info().Name {
	case "gcp":
		return "the cloud's resources whose description holds " + value
	case "azure":
		return text + ", with the security rules whose names begin with those balancers' names"
	}
	return text
}
