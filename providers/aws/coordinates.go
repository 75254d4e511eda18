package aws

import "github.com/spanlb/spanlb/regions"

// coordinates has the city of each region. For some, AWS names only a state or a country, and the city is an estimate.
// The isolated partitions, such as aws-iso, are left out: no client on the internet reaches them.
var coordinates = map[string]regions.Coordinates{
	"af-south-1":     {Latitude: -33.92, Longitude: 18.42},  // Cape Town
	"ap-east-1":      {Latitude: 22.32, Longitude: 114.17},  // Hong Kong
	"ap-east-2":      {Latitude: 25.03, Longitude: 121.57},  // Taipei
	"ap-northeast-1": {Latitude: 35.68, Longitude: 139.69},  // Tokyo
	"ap-northeast-2": {Latitude: 37.57, Longitude: 126.98},  // Seoul
	"ap-northeast-3": {Latitude: 34.69, Longitude: 135.50},  // Osaka
	"ap-south-1":     {Latitude: 19.08, Longitude: 72.88},   // Mumbai
	"ap-south-2":     {Latitude: 17.39, Longitude: 78.49},   // Hyderabad
	"ap-southeast-1": {Latitude: 1.35, Longitude: 103.82},   // Singapore
	"ap-southeast-2": {Latitude: -33.87, Longitude: 151.21}, // Sydney
	"ap-southeast-3": {Latitude: -6.21, Longitude: 106.85},  // Jakarta
	"ap-southeast-4": {Latitude: -37.81, Longitude: 144.96}, // Melbourne
	"ap-southeast-5": {Latitude: 3.14, Longitude: 101.69},   // Kuala Lumpur
	"ap-southeast-6": {Latitude: -36.85, Longitude: 174.76}, // Auckland
	"ap-southeast-7": {Latitude: 13.76, Longitude: 100.50},  // Bangkok
	"ca-central-1":   {Latitude: 45.50, Longitude: -73.57},  // Montreal
	"ca-west-1":      {Latitude: 51.05, Longitude: -114.07}, // Calgary
	"cn-north-1":     {Latitude: 39.90, Longitude: 116.41},  // Beijing
	"cn-northwest-1": {Latitude: 37.51, Longitude: 105.19},  // Zhongwei
	"eu-central-1":   {Latitude: 50.11, Longitude: 8.68},    // Frankfurt
	"eu-central-2":   {Latitude: 47.38, Longitude: 8.54},    // Zurich
	"eu-north-1":     {Latitude: 59.33, Longitude: 18.07},   // Stockholm
	"eu-south-1":     {Latitude: 45.46, Longitude: 9.19},    // Milan
	"eu-south-2":     {Latitude: 41.65, Longitude: -0.89},   // Zaragoza
	"eu-west-1":      {Latitude: 53.35, Longitude: -6.26},   // Dublin
	"eu-west-2":      {Latitude: 51.51, Longitude: -0.13},   // London
	"eu-west-3":      {Latitude: 48.86, Longitude: 2.35},    // Paris
	"eusc-de-east-1": {Latitude: 52.39, Longitude: 13.06},   // Potsdam
	"il-central-1":   {Latitude: 32.09, Longitude: 34.78},   // Tel Aviv
	"me-central-1":   {Latitude: 25.20, Longitude: 55.27},   // Dubai
	"me-south-1":     {Latitude: 26.23, Longitude: 50.59},   // Manama
	"me-west-1":      {Latitude: 24.71, Longitude: 46.68},   // Riyadh
	"mx-central-1":   {Latitude: 20.59, Longitude: -100.39}, // Querétaro
	"sa-east-1":      {Latitude: -23.55, Longitude: -46.63}, // São Paulo
	"sa-west-1":      {Latitude: -33.45, Longitude: -70.67}, // Santiago
	"us-east-1":      {Latitude: 39.04, Longitude: -77.49},  // Ashburn
	"us-east-2":      {Latitude: 39.96, Longitude: -83.00},  // Columbus
	"us-gov-east-1":  {Latitude: 39.96, Longitude: -83.00},  // Columbus
	"us-gov-west-1":  {Latitude: 45.84, Longitude: -119.70}, // Boardman
	"us-west-1":      {Latitude: 37.34, Longitude: -121.89}, // San Jose
	"us-west-2":      {Latitude: 45.84, Longitude: -119.70}, // Boardman
}
