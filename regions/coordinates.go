package regions

import (
	"errors"
	"math"
	"strconv"
	"strings"
)

// Coordinates are a place on Earth, in degrees. North and east are positive.
type Coordinates struct{ Latitude, Longitude float64 }

// ParseCoordinates reads "latitude,longitude".
func ParseCoordinates(s string) (Coordinates, error) {
	north, east, _ := strings.Cut(s, ",")
	latitude, northErr := strconv.ParseFloat(strings.TrimSpace(north), 64)
	longitude, eastErr := strconv.ParseFloat(strings.TrimSpace(east), 64)
	if northErr == nil && eastErr == nil && math.Abs(latitude) <= 90 && math.Abs(longitude) <= 180 {
		return Coordinates{latitude, longitude}, nil
	}
	return Coordinates{}, errors.New("want a latitude from -90 to 90 and a longitude from -180 to 180, " +
		"such as 53.27,-9.05")
}

// String gives "latitude,longitude" with two decimals. That is exact to a kilometre, and Route 53 takes no more.
func (c Coordinates) String() string {
	degrees := func(d float64) string { return strconv.FormatFloat(d, 'f', 2, 64) }
	return degrees(c.Latitude) + "," + degrees(c.Longitude)
}
