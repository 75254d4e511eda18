package hetzner

import "github.com/spanlb/spanlb/regions"

// coordinates has the city of each location.
var coordinates = map[string]regions.Coordinates{
	"ash":  {Latitude: 39.04, Longitude: -77.49},  // Ashburn
	"fsn1": {Latitude: 50.48, Longitude: 12.37},   // Falkenstein
	"hel1": {Latitude: 60.17, Longitude: 24.94},   // Helsinki
	"hil":  {Latitude: 45.52, Longitude: -122.99}, // Hillsboro
	"nbg1": {Latitude: 49.45, Longitude: 11.08},   // Nuremberg
	"sin":  {Latitude: 1.35, Longitude: 103.82},   // Singapore
}
