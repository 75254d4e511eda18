package linode

import "github.com/spanlb/spanlb/regions"

// coordinates has the city of each region, core or distributed.
var coordinates = map[string]regions.Coordinates{
	"ap-northeast": {Latitude: 35.68, Longitude: 139.69},  // Tokyo
	"ap-south":     {Latitude: 1.35, Longitude: 103.82},   // Singapore
	"ap-southeast": {Latitude: -33.87, Longitude: 151.21}, // Sydney
	"ap-west":      {Latitude: 19.08, Longitude: 72.88},   // Mumbai
	"au-mel":       {Latitude: -37.81, Longitude: 144.96}, // Melbourne
	"br-gru":       {Latitude: -23.55, Longitude: -46.63}, // São Paulo
	"ca-central":   {Latitude: 43.65, Longitude: -79.38},  // Toronto
	"cl-scl-1":     {Latitude: -33.45, Longitude: -70.67}, // Santiago
	"co-bog-1":     {Latitude: 4.71, Longitude: -74.07},   // Bogotá
	"co-bog-2":     {Latitude: 4.71, Longitude: -74.07},   // Bogotá
	"de-ber-1":     {Latitude: 52.52, Longitude: 13.40},   // Berlin
	"de-fra-2":     {Latitude: 50.11, Longitude: 8.68},    // Frankfurt
	"de-ham-1":     {Latitude: 53.55, Longitude: 9.99},    // Hamburg
	"es-mad":       {Latitude: 40.42, Longitude: -3.70},   // Madrid
	"eu-central":   {Latitude: 50.11, Longitude: 8.68},    // Frankfurt
	"eu-west":      {Latitude: 51.51, Longitude: -0.13},   // London
	"fr-mrs-2":     {Latitude: 43.30, Longitude: 5.37},    // Marseille
	"fr-par":       {Latitude: 48.86, Longitude: 2.35},    // Paris
	"fr-par-2":     {Latitude: 48.86, Longitude: 2.35},    // Paris
	"gb-lon":       {Latitude: 51.51, Longitude: -0.13},   // London
	"id-cgk":       {Latitude: -6.21, Longitude: 106.85},  // Jakarta
	"in-bom-2":     {Latitude: 19.08, Longitude: 72.88},   // Mumbai
	"in-maa":       {Latitude: 13.08, Longitude: 80.27},   // Chennai
	"it-mil":       {Latitude: 45.46, Longitude: 9.19},    // Milan
	"jp-osa":       {Latitude: 34.69, Longitude: 135.50},  // Osaka
	"jp-tyo-3":     {Latitude: 35.68, Longitude: 139.69},  // Tokyo
	"mx-qro-1":     {Latitude: 20.59, Longitude: -100.39}, // Querétaro
	"my-kul-1":     {Latitude: 3.14, Longitude: 101.69},   // Kuala Lumpur
	"nl-ams":       {Latitude: 52.37, Longitude: 4.90},    // Amsterdam
	"no-osl-1":     {Latitude: 59.91, Longitude: 10.75},   // Oslo
	"nz-akl-1":     {Latitude: -36.85, Longitude: 174.76}, // Auckland
	"se-sto":       {Latitude: 59.33, Longitude: 18.07},   // Stockholm
	"sg-sin-2":     {Latitude: 1.35, Longitude: 103.82},   // Singapore
	"us-central":   {Latitude: 32.78, Longitude: -96.80},  // Dallas
	"us-den-1":     {Latitude: 39.74, Longitude: -104.99}, // Denver
	"us-east":      {Latitude: 40.74, Longitude: -74.17},  // Newark
	"us-hou-1":     {Latitude: 29.76, Longitude: -95.37},  // Houston
	"us-iad":       {Latitude: 38.91, Longitude: -77.04},  // Washington
	"us-iad-2":     {Latitude: 38.91, Longitude: -77.04},  // Washington
	"us-lax":       {Latitude: 34.05, Longitude: -118.24}, // Los Angeles
	"us-mia":       {Latitude: 25.76, Longitude: -80.19},  // Miami
	"us-ord":       {Latitude: 41.88, Longitude: -87.63},  // Chicago
	"us-sea":       {Latitude: 47.61, Longitude: -122.33}, // Seattle
	"us-southeast": {Latitude: 33.75, Longitude: -84.39},  // Atlanta
	"us-west":      {Latitude: 37.55, Longitude: -121.99}, // Fremont
	"za-jnb-1":     {Latitude: -26.20, Longitude: 28.05},  // Johannesburg
}
