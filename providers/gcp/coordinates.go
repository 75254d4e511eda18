package gcp

import "github.com/spanlb/spanlb/regions"

// coordinates has the city of each region that is open to all customers.
var coordinates = map[string]regions.Coordinates{
	"africa-south1":           {Latitude: -26.20, Longitude: 28.05},  // Johannesburg
	"asia-east1":              {Latitude: 24.07, Longitude: 120.54},  // Changhua
	"asia-east2":              {Latitude: 22.32, Longitude: 114.17},  // Hong Kong
	"asia-northeast1":         {Latitude: 35.68, Longitude: 139.69},  // Tokyo
	"asia-northeast2":         {Latitude: 34.69, Longitude: 135.50},  // Osaka
	"asia-northeast3":         {Latitude: 37.57, Longitude: 126.98},  // Seoul
	"asia-south1":             {Latitude: 19.08, Longitude: 72.88},   // Mumbai
	"asia-south2":             {Latitude: 28.65, Longitude: 77.23},   // Delhi
	"asia-southeast1":         {Latitude: 1.35, Longitude: 103.82},   // Singapore
	"asia-southeast2":         {Latitude: -6.21, Longitude: 106.85},  // Jakarta
	"asia-southeast3":         {Latitude: 13.76, Longitude: 100.50},  // Bangkok
	"australia-southeast1":    {Latitude: -33.87, Longitude: 151.21}, // Sydney
	"australia-southeast2":    {Latitude: -37.81, Longitude: 144.96}, // Melbourne
	"europe-central2":         {Latitude: 52.23, Longitude: 21.01},   // Warsaw
	"europe-north1":           {Latitude: 60.57, Longitude: 27.20},   // Hamina
	"europe-north2":           {Latitude: 59.33, Longitude: 18.07},   // Stockholm
	"europe-southwest1":       {Latitude: 40.42, Longitude: -3.70},   // Madrid
	"europe-west1":            {Latitude: 50.45, Longitude: 3.82},    // Saint-Ghislain
	"europe-west2":            {Latitude: 51.51, Longitude: -0.13},   // London
	"europe-west3":            {Latitude: 50.11, Longitude: 8.68},    // Frankfurt
	"europe-west4":            {Latitude: 53.44, Longitude: 6.83},    // Eemshaven
	"europe-west6":            {Latitude: 47.38, Longitude: 8.54},    // Zurich
	"europe-west8":            {Latitude: 45.46, Longitude: 9.19},    // Milan
	"europe-west9":            {Latitude: 48.86, Longitude: 2.35},    // Paris
	"europe-west10":           {Latitude: 52.52, Longitude: 13.40},   // Berlin
	"europe-west12":           {Latitude: 45.07, Longitude: 7.69},    // Turin
	"me-central1":             {Latitude: 25.29, Longitude: 51.53},   // Doha
	"me-central2":             {Latitude: 26.42, Longitude: 50.09},   // Dammam
	"me-west1":                {Latitude: 32.09, Longitude: 34.78},   // Tel Aviv
	"northamerica-northeast1": {Latitude: 45.50, Longitude: -73.57},  // Montreal
	"northamerica-northeast2": {Latitude: 43.65, Longitude: -79.38},  // Toronto
	"northamerica-south1":     {Latitude: 20.59, Longitude: -100.39}, // Querétaro
	"southamerica-east1":      {Latitude: -23.55, Longitude: -46.63}, // São Paulo
	"southamerica-west1":      {Latitude: -33.45, Longitude: -70.67}, // Santiago
	"us-central1":             {Latitude: 41.26, Longitude: -95.86},  // Council Bluffs
	"us-east1":                {Latitude: 33.20, Longitude: -80.01},  // Moncks Corner
	"us-east4":                {Latitude: 39.04, Longitude: -77.49},  // Ashburn
	"us-east5":                {Latitude: 39.96, Longitude: -83.00},  // Columbus
	"us-south1":               {Latitude: 32.78, Longitude: -96.80},  // Dallas
	"us-west1":                {Latitude: 45.59, Longitude: -121.18}, // The Dalles
	"us-west2":                {Latitude: 34.05, Longitude: -118.24}, // Los Angeles
	"us-west3":                {Latitude: 40.76, Longitude: -111.89}, // Salt Lake City
	"us-west4":                {Latitude: 36.17, Longitude: -115.14}, // Las Vegas
}
