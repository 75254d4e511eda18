package azure

import (
	"cmp"
	"encoding/json"
	"net/netip"
	"regexp"
	"slices"

	"github.com/spanlb/spanlb/e2e/internal/sim"
)

const (
	ipv4     = "IPv4"
	ipv6     = "IPv6"
	standard = "Standard"
	static   = "Static"
	dynamic  = "Dynamic"
)

var validDNSLabel = regexp.MustCompile(`^[a-z][a-z0-9-]{1,61}[a-z0-9]$`)

func versionOf(addr netip.Addr) string {
	if addr.Is6() {
		return ipv6
	}
	return ipv4
}

// keepAddress ignores the address in a PUT: Azure chooses it.
func keepAddress(_ *Cloud, old, next *PublicIP) {
	next.Address = netip.Addr{}
	if old != nil {
		next.Address = old.Address
	}
}

func (ip *PublicIP) check(v *checker) {
	v.sku(&ip.SKU)
	v.zones(ip.Zones)
	v.enum("publicIPAddressVersion", &ip.Version, ipv4, ipv6)
	v.enum("publicIPAllocationMethod", &ip.Allocation, dynamic, static)
	ip.IdleTimeout, ip.IPTags = cmp.Or(ip.IdleTimeout, 4), orEmpty(ip.IPTags)
	v.require(ip.IdleTimeout >= 4 && ip.IdleTimeout <= 30, "PublicIpIdleTimeoutIsOutOfRange",
		"The idle timeout of %s must be between 4 and 30 minutes.", ip.ID)
	if ip.SKU.Name == standard {
		v.require(ip.Allocation == static, "StandardAndStandardV2SkuPublicIPAddressesMustBeStatic",
			"Standard sku publicIp %s must have AllocationMethod set to Static.", ip.ID)
		if ip.DDoS == nil {
			ip.DDoS = json.RawMessage(`{"protectionMode":"VirtualNetworkInherited"}`)
		}
	}
	for _, tag := range ip.IPTags {
		v.require(slices.Contains([]string{"RoutingPreference", "FirstPartyUsage", "NetworkDomain"}, tag.Type),
			"InvalidIpTagType", "The IP tag type '%s' is not valid.", tag.Type)
	}
	ip.checkDNS(v)
	old := lookup[*PublicIP](v.Cloud, ip.ID)
	if old == nil {
		limit := v.options.Limits.PublicIPs
		quota(v, v.state.PublicIPs, limit, "PublicIPCountLimitReached")
		ip.checkPrefix(v)
		return
	}
	fixed := func(unchanged bool, code, what string) {
		v.require(unchanged, code, "The %s of public IP address %s cannot be changed.", what, ip.ID)
	}
	fixed(old.SKU == ip.SKU, "SkuCannotBeChangedOnUpdate", "sku")
	fixed(old.Version == ip.Version, "PublicIPAddressVersionCannotBeChanged", "version")
	fixed(slices.Equal(old.Zones, ip.Zones), "ResourceAvailabilityZonesCannotBeModified", "zones")
	fixed(slices.Equal(old.IPTags, ip.IPTags), "IpTagsCannotBeModifiedForExistingStaticPublicIPAddress", "IP tags")
	fixed(same(old.Prefix.ID, ip.Prefix.ID), "PublicIpPrefixCannotBeChanged", "prefix")
}

func (ip *PublicIP) checkDNS(v *checker) {
	if ip.DNS.FQDN = ""; ip.DNS.Label == "" {
		return
	}
	ip.DNS.FQDN = ip.DNS.Label + "." + ip.Location + ".cloudapp.azure.com"
	v.require(validDNSLabel.MatchString(ip.DNS.Label), "InvalidDomainNameLabel",
		"The domain name label %s is invalid. It must conform to the following regular expression: %s.",
		ip.DNS.Label, validDNSLabel)
	// One name may have an A record from one public IP and an AAAA record from another.
	v.require(!slices.ContainsFunc(v.state.PublicIPs, func(other *PublicIP) bool {
		return other.DNS.FQDN == ip.DNS.FQDN && other.Version == ip.Version && !same(other.ID, ip.ID)
	}), "DnsRecordInUse", "DNS record %s is already used by another public IP.", ip.DNS.FQDN)
}

func (ip *PublicIP) checkPrefix(v *checker) {
	if ip.Prefix.ID == "" {
		return
	}
	prefix := joined[*PublicIPPrefix](v, ip.Prefix.ID, "publicIPPrefixes/join")
	if prefix == nil {
		return
	}
	ip.Prefix.ID = prefix.ID
	v.require(prefix.Version == ip.Version && prefix.SKU == ip.SKU, "PublicIpAndPublicIpPrefixMismatch",
		"Public IP %s must have the version and sku of prefix %s.", ip.ID, prefix.ID)
	bits := map[string]int{ipv4: 32, ipv6: 128}[prefix.Version]
	v.require(len(prefix.PublicIPs) < 1<<(bits-prefix.Length), "PublicIpPrefixOutOfIpAddressesForPublicIp",
		"Public IP prefix %s has no address left.", prefix.ID)
}

func (p *PublicIPPrefix) check(v *checker) {
	p.SKU.Name = standard
	v.sku(&p.SKU)
	v.enum("publicIPAddressVersion", &p.Version, ipv4, ipv6)
	p.Length = cmp.Or(p.Length, map[string]int{ipv4: 28, ipv6: 124}[p.Version])
}

// allocateAddress leaves a dynamic public IP without one: only a Basic balancer could use it.
func (c *Cloud) allocateAddress(ip *PublicIP) {
	if ip.Address.IsValid() || ip.Allocation != static {
		return
	}
	addr, err := c.world.Network().Allocate(map[string]sim.Family{ipv4: sim.IPv4, ipv6: sim.IPv6}[ip.Version])
	if err != nil {
		c.socketErr = cmp.Or(c.socketErr, err)
		return
	}
	ip.Address, c.allocated[addr] = addr, true
}
