package sandbox

import (
	"cmp"
	"crypto/rand"
	"encoding/json"
	"fmt"
	"net/http"
	"net/netip"
	"regexp"
	"slices"
	"strings"

	"github.com/spanlb/spanlb/e2e/internal/sim"
	"github.com/spanlb/spanlb/e2e/internal/sim/aws"
	"github.com/spanlb/spanlb/e2e/internal/sim/azure"
	"github.com/spanlb/spanlb/e2e/internal/sim/gcp"
	"github.com/spanlb/spanlb/e2e/internal/sim/linode"
)

// Reservation is an address that outlives the balancers which use it.
type Reservation struct {
	Provider string `json:"provider"`
	Region   string `json:"region"`
	// Name is optional.
	Name string `json:"name,omitempty"`
	IPv6 bool   `json:"ipv6,omitempty"`

	// Reserve fills in Address, and Kind with the cloud's word for it.
	Address netip.Addr `json:"address,omitzero"`
	Kind    string     `json:"kind,omitempty"`
}

// Reserve makes an address in a simulated cloud, as a user would in its console.
func (c Clouds) Reserve(r *Reservation) error {
	switch {
	case r.Provider == "hetzner":
		return c.reservePrimaryIP(r)
	case !slices.Contains(Providers, r.Provider):
		return fmt.Errorf("unknown provider %q: use one of %s", r.Provider, strings.Join(Providers, ", "))
	case r.Provider == "gcp" && gcp.HasRegion(r.Region), r.Provider == "azure" && azure.HasRegion(r.Region):
		return c.reserveNamed(r)
	case r.IPv6 && (r.Provider == "linode" || r.Provider == "aws"):
		return fmt.Errorf("%s reserves only IPv4 addresses", r.Provider)
	case r.Provider == "linode" && r.Name != "":
		return fmt.Errorf("linode's addresses have no names: leave out %q", r.Name)
	case r.Provider == "linode" && linode.HasRegion(r.Region):
		r.Kind, r.Address = "reserved IP", c.Linode.ReserveIP(r.Region)
		return nil
	case r.Provider == "aws" && aws.HasRegion(r.Region):
		tags := aws.Tags{}
		if r.Name != "" {
			tags["Name"] = r.Name
		}
		made, err := c.AWS.Region(r.Region).AddElasticIP(tags)
		r.Kind, r.Address = "Elastic IP", made.IP
		return err
	}
	return fmt.Errorf("%s has no region %q; `kubectl get nodes -L topology.kubernetes.io/region` shows those in use",
		r.Provider, r.Region)
}

func (c Clouds) reservePrimaryIP(r *Reservation) error {
	family := sim.IPv4
	if r.IPv6 {
		family = sim.IPv6
	}
	if r.Name == "" {
		r.Name = fmt.Sprintf("primary-ip-%d", len(c.Hetzner.PrimaryIPs())+1)
	}
	made, err := c.Hetzner.AddPrimaryIP(r.Name, r.Region, family)
	r.Kind, r.Address = "Primary IP", made.Addr
	return err
}

// resourceName suits both GCP and Azure.
var resourceName = regexp.MustCompile(`^[a-z]([-a-z0-9]{0,61}[a-z0-9])?$`)

// reserveNamed makes an address in GCP or Azure, where each has a name of its own.
func (c Clouds) reserveNamed(r *Reservation) error {
	var taken []string
	for _, a := range c.GCP.State().Addresses {
		taken = append(taken, a.Name)
	}
	for _, ip := range c.Azure.State().PublicIPs {
		taken = append(taken, ip.Name)
	}
	r.Name = cmp.Or(r.Name, "address-"+strings.ToLower(rand.Text()[:6]))
	if !resourceName.MatchString(r.Name) || slices.Contains(taken, r.Name) {
		return fmt.Errorf("%q is taken or not valid: choose a name such as web-ipv4", r.Name)
	}
	version := map[bool]string{false: "IPv4", true: "IPv6"}[r.IPv6]
	if r.Provider == "gcp" {
		r.Kind = "static address"
		r.Address = c.GCP.ReserveAddress(r.Region, r.Name,
			func(a *gcp.Address) { a.IPVersion = strings.ToUpper(version) })
	} else {
		r.Kind = "public IP"
		r.Address = c.Azure.ReservePublicIP(r.Region, r.Name, func(ip *azure.PublicIP) { ip.Version = version }).Address
	}
	return nil
}

func (s *Sandbox) serveReservation(w http.ResponseWriter, request *http.Request) {
	var r Reservation
	decoder := json.NewDecoder(http.MaxBytesReader(w, request.Body, 1<<16))
	decoder.DisallowUnknownFields()
	err := decoder.Decode(&r)
	if err == nil {
		err = s.Reserve(&r)
	}
	if err != nil {
		http.Error(w, err.Error(), http.StatusBadRequest)
		return
	}
	sim.WriteJSON(w, http.StatusCreated, r)
}
