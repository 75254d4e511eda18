package ui

import (
	"image"
	"math"
	"slices"

	"github.com/spanlb/spanlb/regions"
)

// The map has three units to a degree, from 170° west and 75° north. templates/land.html uses the same.
const (
	unitsPerDegree, mapWest, mapNorth = 3, -170, 75
	labelHeight, letterWidth          = 22, 7
)

var mapBounds = image.Rect(0, 0, 1050, 400)

// marker is a region's dot on the map, and its label.
type marker struct {
	Region *region
	At     image.Point
	Label  image.Rectangle
}

func newMarker(r *region, at regions.Coordinates) marker {
	return marker{Region: r, At: image.Pt(
		int((at.Longitude-mapWest)*unitsPerDegree), int((mapNorth-at.Latitude)*unitsPerDegree))}
}

// Anchor is where the line from the dot meets the label.
func (m marker) Anchor() image.Point {
	return image.Pt(min(max(m.At.X, m.Label.Min.X), m.Label.Max.X), min(max(m.At.Y, m.Label.Min.Y), m.Label.Max.Y))
}

// placeLabels puts each label at the nearest place that covers no dot and no other label. Europe's regions are too
// close together for labels beside their dots.
func placeLabels(markers []marker) {
	var taken []image.Rectangle
	for _, m := range markers {
		taken = append(taken, image.Rectangle{m.At, m.At}.Inset(-5))
	}
	for i := range markers {
		m := &markers[i]
		size := image.Pt(30+letterWidth*len(m.Region.String()), labelHeight)
		// Twelve directions at each distance. On a map that is full, the last try stands.
		for try := range 12 * 30 {
			distance, angle := float64(12+12*(try/12)), float64(try%12)*math.Pi/6
			centre := m.At.Add(image.Pt(int(math.Cos(angle)*(distance+float64(size.X/2))),
				int(math.Sin(angle)*(distance+float64(size.Y/2)))))
			m.Label = image.Rectangle{Max: size}.Add(centre.Sub(size.Div(2)))
			if m.Label.In(mapBounds) && !slices.ContainsFunc(taken, m.Label.Overlaps) {
				break
			}
		}
		taken = append(taken, m.Label.Inset(-3))
	}
}
