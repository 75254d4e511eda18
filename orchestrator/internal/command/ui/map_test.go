package ui

import (
	"fmt"
	"testing"

	"github.com/spanlb/spanlb/regions"
)

func TestLabelsStayApartAndOnTheMap(t *testing.T) {
	var markers []marker
	for i := range 20 {
		r := &region{Region: regions.Region{Provider: "hetzner", Name: fmt.Sprint("eu-central-", i)}}
		markers = append(markers, newMarker(r, regions.Coordinates{Latitude: 60, Longitude: float64(i)}))
	}
	placeLabels(markers)
	for i, m := range markers {
		for _, other := range markers[:i] {
			if m.Label.Overlaps(other.Label) || other.At.In(m.Label) {
				t.Errorf("the label of %s covers %s", m.Region, other.Region)
			}
		}
		if !m.Label.In(mapBounds) {
			t.Errorf("the label of %s is off the map, at %s", m.Region, m.Label)
		}
	}
}
