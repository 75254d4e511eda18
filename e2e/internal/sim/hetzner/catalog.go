package hetzner

import (
	"encoding/json"
	"net/http"
	"slices"
	"strconv"
	"strings"

	"github.com/spanlb/spanlb/e2e/internal/sim/lists"
)

const (
	includedTraffic = 20 << 40
	vatRate         = 19.0 // percent
)

type location struct {
	ID          int64   `json:"id"`
	Name        string  `json:"name"`
	Description string  `json:"description"`
	Country     string  `json:"country"`
	City        string  `json:"city"`
	Latitude    float64 `json:"latitude"`
	Longitude   float64 `json:"longitude"`
	NetworkZone string  `json:"network_zone"`
}

const euCentral = "eu-central"

var locations = []location{
	{1, "fsn1", "Falkenstein DC Park 1", "DE", "Falkenstein", 50.48, 12.37, euCentral},
	{2, "nbg1", "Nuremberg DC Park 1", "DE", "Nuremberg", 49.45, 11.08, euCentral},
	{3, "hel1", "Helsinki DC Park 1", "FI", "Helsinki", 60.17, 24.94, euCentral},
	{4, "ash", "Ashburn, VA", "US", "Ashburn, VA", 39.05, -77.49, "us-east"},
	{5, "hil", "Hillsboro, OR", "US", "Hillsboro, OR", 45.54, -122.95, "us-west"},
	{6, "sin", "Singapore", "SG", "Singapore", 1.28, 103.83, "ap-southeast"},
}

// Regions lists the names of all locations.
func Regions() []string { return lists.Map(locations, func(l location) string { return l.Name }) }

// locationOf takes a name or an id, and returns the zero value for an unknown one.
func locationOf(ref string) location {
	return lists.Find(locations, func(l location) bool { return l.Name == ref || strconv.FormatInt(l.ID, 10) == ref })
}

type locationRow struct{ Meta }

func locationRows() table[*locationRow] {
	return lists.Map(locations, func(l location) *locationRow { return &locationRow{Meta{ID: l.ID, Name: l.Name}} })
}

func (*Project) locationRowJSON(row *locationRow) location { return locationOf(row.Name) }

// Type is a size of balancer.
type Type struct {
	Name                                            string
	Services, Targets, Certificates, MaxConnections int
	Monthly                                         float64
}

// DefaultTypes returns lb11, lb21 and lb31.
func DefaultTypes() []Type {
	return []Type{
		{"lb11", 5, 25, 10, 10_000, 7.49},
		{"lb21", 15, 75, 25, 20_000, 21.49},
		{"lb31", 30, 150, 50, 40_000, 42.99},
	}
}

// typeRef is a type's name or id, which a client may send as a number.
type typeRef string

func (t *typeRef) UnmarshalJSON(data []byte) error {
	*t = typeRef(strings.Trim(string(data), `"`))
	return nil
}

// typeOf returns a type and its id, which is 0 for an unknown one.
func (c *Cloud) typeOf(ref string) (Type, int) {
	i := slices.IndexFunc(c.opts.Types, func(t Type) bool { return t.Name == ref })
	if id, err := strconv.Atoi(ref); err == nil && id >= 1 && id <= len(c.opts.Types) {
		i = id - 1
	}
	if i < 0 {
		return Type{}, 0
	}
	return c.opts.Types[i], i + 1
}

type typeRow struct{ Meta }

func (c *Cloud) types() (rows table[*typeRow]) {
	for i, t := range c.opts.Types {
		rows.put(&typeRow{Meta{ID: int64(i + 1), Name: t.Name}})
	}
	return rows
}

func (p *Project) typeRowJSON(row *typeRow) typeJSON { return p.cloud.typeJSON(row.Name) }

type typeJSON struct {
	ID              int         `json:"id"`
	Name            string      `json:"name"`
	Description     string      `json:"description"`
	MaxConnections  int         `json:"max_connections"`
	MaxServices     int         `json:"max_services"`
	MaxTargets      int         `json:"max_targets"`
	MaxCertificates int         `json:"max_assigned_certificates"`
	Deprecated      *string     `json:"deprecated"`
	Prices          []priceJSON `json:"prices"`
}

type priceJSON struct {
	Location        string `json:"location"`
	Hourly          amount `json:"price_hourly"`
	Monthly         amount `json:"price_monthly"`
	PerTB           amount `json:"price_per_tb_traffic"`
	IncludedTraffic int64  `json:"included_traffic"`
}

// amount is a net price in the customer's currency, which the API shows beside the gross one.
type amount float64

func (a amount) MarshalJSON() ([]byte, error) {
	return json.Marshal(struct {
		Net   string `json:"net"`
		Gross string `json:"gross"`
	}{strconv.FormatFloat(float64(a), 'f', 10, 64), strconv.FormatFloat(float64(a)*(1+vatRate/100), 'f', 10, 64)})
}

func (c *Cloud) typeJSON(name string) typeJSON {
	const billedHours = 624
	t, id := c.typeOf(name)
	out := typeJSON{
		ID: id, Name: t.Name, Description: strings.ToUpper(t.Name), MaxConnections: t.MaxConnections,
		MaxServices: t.Services, MaxTargets: t.Targets, MaxCertificates: t.Certificates,
	}
	for _, l := range locations {
		out.Prices = append(out.Prices,
			priceJSON{l.Name, amount(t.Monthly / billedHours), amount(t.Monthly), 1, includedTraffic})
	}
	return out
}

// getPricing serves the part of the price list that concerns balancers. It is the only answer that names the currency.
func (p *Project) getPricing(*request) (response, error) {
	type typePrices struct {
		ID     int         `json:"id"`
		Name   string      `json:"name"`
		Prices []priceJSON `json:"prices"`
	}
	return response{http.StatusOK, envelope{"pricing": envelope{
		"currency": p.cloud.opts.Currency, "vat_rate": strconv.FormatFloat(vatRate, 'f', 2, 64),
		"load_balancer_types": lists.Map(p.cloud.opts.Types, func(t Type) typePrices {
			full := p.cloud.typeJSON(t.Name)
			return typePrices{full.ID, full.Name, full.Prices}
		}),
	}}}, nil
}
