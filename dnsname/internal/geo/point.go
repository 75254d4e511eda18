// Package geo finds out where a client is, from its address.
package geo

import "math"

const (
	earthRadius = 6371 // km
	radians     = math.Pi / 180
)

// Point is a place on Earth, as a unit vector from its centre. The zero Point is an unknown place.
type Point struct{ x, y, z float64 }

// At returns the point with the given latitude and longitude, in degrees.
func At(latitude, longitude float64) Point {
	z, ring := math.Sincos(latitude * radians)
	y, x := math.Sincos(longitude * radians)
	return Point{ring * x, ring * y, z}
}

// Known is false for the zero Point.
func (p Point) Known() bool { return p != Point{} }

// Degrees is the inverse of At.
func (p Point) Degrees() (latitude, longitude float64) {
	return math.Asin(p.z) / radians, math.Atan2(p.y, p.x) / radians
}

// Distance is the length in km of the shortest way over the surface. It is infinite if a point is unknown.
func (p Point) Distance(o Point) float64 {
	if !p.Known() || !o.Known() {
		return math.Inf(1)
	}
	return earthRadius * math.Acos(max(-1, min(1, p.x*o.x+p.y*o.y+p.z*o.z)))
}
