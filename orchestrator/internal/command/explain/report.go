package explain

import (
	"cmp"
	"fmt"
	"net/netip"
	"strings"

	"github.com/spanlb/spanlb/orchestrator/internal/command/render"
)

// Report is what one client is answered. Scripts depend on its JSON: fields may only be added. Shares are from 0 to 1.
type Report struct {
	Namespace string `json:"namespace"`
	Name      string `json:"name"`
	Hostname  string `json:"hostname"`
	// Client is empty if none was named, and Place if it cannot be placed.
	Client  netip.Addr          `json:"client"`
	Place   string              `json:"place"`
	Answers render.List[Answer] `json:"answers"`
	Regions render.List[Region] `json:"regions"`
	Notes   render.List[string] `json:"notes"`
}

// Answer is one possible answer, and its share of the queries of its type.
type Answer struct {
	Type      string       `json:"type"`
	Share     float64      `json:"share"`
	Addresses []netip.Addr `json:"addresses"`
}

// Region is one balancer, or a region that was refused one.
type Region struct {
	Provider       string  `json:"provider"`
	Region         string  `json:"region"`
	Generation     int32   `json:"generation"`
	IPv4Share      float64 `json:"ipv4Share"`
	DualStackShare float64 `json:"dualStackShare"`
	// DistanceKM is null if the client or the region cannot be placed.
	DistanceKM *float64 `json:"distanceKm"`
	LeftOut    string   `json:"leftOut"`
}

// Text is part of render.Report.
func (r *Report) Text(page *render.Page) {
	page.Linef("%s/%s: %s", r.Namespace, r.Name, r.Hostname)
	if r.Client.IsValid() {
		page.Linef("client %s, at %s", r.Client, cmp.Or(r.Place, "an unknown place"))
	}
	answers := [][]string{{"ANSWER", "SHARE", "ADDRESSES"}}
	for _, a := range r.Answers {
		answers = append(answers, []string{a.Type, percent(a.Share), strings.Trim(fmt.Sprint(a.Addresses), "[]")})
	}
	regions := [][]string{{"REGION", "IPV4", "DUAL-STACK", "DISTANCE", "LEFT OUT BECAUSE"}}
	for _, region := range r.Regions {
		distance := "-"
		if region.DistanceKM != nil {
			distance = fmt.Sprintf("%.0f km", *region.DistanceKM)
		}
		regions = append(regions, []string{
			region.Provider + "/" + region.Region, percent(region.IPv4Share), percent(region.DualStackShare), distance,
			region.LeftOut,
		})
	}
	for _, table := range [][][]string{answers, regions} {
		if len(table) > 1 {
			page.Gap()
			page.Table("", table)
		}
	}
	if len(r.Notes) > 0 {
		page.Gap()
	}
	for _, note := range r.Notes {
		page.Linef("note: %s", note)
	}
}

func percent(share float64) string {
	if share == 0 {
		return "-"
	}
	return fmt.Sprintf("%.3g%%", 100*share)
}
