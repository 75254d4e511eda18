package azure

import "github.com/spanlb/spanlb/regions"

// coordinates has the city of each region, those of the national clouds included. For some, Azure names only a state or
// a country, and the city is an estimate. The coordinates in Azure's list of locations are not used, because several
// are hundreds of kilometres from the city that the same list names.
var coordinates = map[string]regions.Coordinates{
	"australiacentral":   {Latitude: -35.28, Longitude: 149.13}, // Canberra
	"australiacentral2":  {Latitude: -35.28, Longitude: 149.13}, // Canberra
	"australiaeast":      {Latitude: -33.87, Longitude: 151.21}, // Sydney
	"australiasoutheast": {Latitude: -37.81, Longitude: 144.96}, // Melbourne
	"austriaeast":        {Latitude: 48.21, Longitude: 16.37},   // Vienna
	"belgiumcentral":     {Latitude: 50.85, Longitude: 4.35},    // Brussels
	"brazilsouth":        {Latitude: -22.91, Longitude: -47.06}, // Campinas
	"brazilsoutheast":    {Latitude: -22.91, Longitude: -43.17}, // Rio de Janeiro
	"canadacentral":      {Latitude: 43.65, Longitude: -79.38},  // Toronto
	"canadaeast":         {Latitude: 46.81, Longitude: -71.21},  // Quebec
	"centralindia":       {Latitude: 18.52, Longitude: 73.86},   // Pune
	"centralus":          {Latitude: 41.59, Longitude: -93.62},  // Des Moines
	"centraluseuap":      {Latitude: 41.59, Longitude: -93.62},  // Des Moines
	"chilecentral":       {Latitude: -33.45, Longitude: -70.67}, // Santiago
	"chinaeast":          {Latitude: 31.23, Longitude: 121.47},  // Shanghai
	"chinaeast2":         {Latitude: 31.23, Longitude: 121.47},  // Shanghai
	"chinaeast3":         {Latitude: 31.98, Longitude: 120.89},  // Nantong
	"chinanorth":         {Latitude: 39.90, Longitude: 116.41},  // Beijing
	"chinanorth2":        {Latitude: 39.90, Longitude: 116.41},  // Beijing
	"chinanorth3":        {Latitude: 40.77, Longitude: 114.88},  // Zhangjiakou
	"denmarkeast":        {Latitude: 55.68, Longitude: 12.57},   // Copenhagen
	"eastasia":           {Latitude: 22.32, Longitude: 114.17},  // Hong Kong
	"eastus":             {Latitude: 39.04, Longitude: -77.49},  // Ashburn
	"eastus2":            {Latitude: 36.67, Longitude: -78.39},  // Boydton
	"eastus2euap":        {Latitude: 36.67, Longitude: -78.39},  // Boydton
	"eastus3":            {Latitude: 33.75, Longitude: -84.39},  // Atlanta
	"francecentral":      {Latitude: 48.86, Longitude: 2.35},    // Paris
	"francesouth":        {Latitude: 43.30, Longitude: 5.37},    // Marseille
	"germanynorth":       {Latitude: 52.52, Longitude: 13.40},   // Berlin
	"germanywestcentral": {Latitude: 50.11, Longitude: 8.68},    // Frankfurt
	"indiasouthcentral":  {Latitude: 17.39, Longitude: 78.49},   // Hyderabad
	"indonesiacentral":   {Latitude: -6.21, Longitude: 106.85},  // Jakarta
	"israelcentral":      {Latitude: 32.09, Longitude: 34.78},   // Tel Aviv
	"italynorth":         {Latitude: 45.46, Longitude: 9.19},    // Milan
	"japaneast":          {Latitude: 35.68, Longitude: 139.69},  // Tokyo
	"japanwest":          {Latitude: 34.69, Longitude: 135.50},  // Osaka
	"jioindiacentral":    {Latitude: 21.15, Longitude: 79.09},   // Nagpur
	"jioindiawest":       {Latitude: 22.47, Longitude: 70.06},   // Jamnagar
	"koreacentral":       {Latitude: 37.57, Longitude: 126.98},  // Seoul
	"koreasouth":         {Latitude: 35.18, Longitude: 129.08},  // Busan
	"malaysiawest":       {Latitude: 3.14, Longitude: 101.69},   // Kuala Lumpur
	"mexicocentral":      {Latitude: 20.59, Longitude: -100.39}, // Querétaro
	"newzealandnorth":    {Latitude: -36.85, Longitude: 174.76}, // Auckland
	"northcentralus":     {Latitude: 41.88, Longitude: -87.63},  // Chicago
	"northeurope":        {Latitude: 53.35, Longitude: -6.26},   // Dublin
	"norwayeast":         {Latitude: 59.91, Longitude: 10.75},   // Oslo
	"norwaywest":         {Latitude: 58.97, Longitude: 5.73},    // Stavanger
	"polandcentral":      {Latitude: 52.23, Longitude: 21.01},   // Warsaw
	"qatarcentral":       {Latitude: 25.29, Longitude: 51.53},   // Doha
	"saudiarabiaeast":    {Latitude: 26.42, Longitude: 50.09},   // Dammam
	"southafricanorth":   {Latitude: -26.20, Longitude: 28.05},  // Johannesburg
	"southafricawest":    {Latitude: -33.92, Longitude: 18.42},  // Cape Town
	"southcentralus":     {Latitude: 29.42, Longitude: -98.49},  // San Antonio
	"southeastasia":      {Latitude: 1.35, Longitude: 103.82},   // Singapore
	"southindia":         {Latitude: 13.08, Longitude: 80.27},   // Chennai
	"spaincentral":       {Latitude: 40.42, Longitude: -3.70},   // Madrid
	"swedencentral":      {Latitude: 60.67, Longitude: 17.14},   // Gävle
	"swedensouth":        {Latitude: 55.60, Longitude: 13.00},   // Malmö
	"switzerlandnorth":   {Latitude: 47.38, Longitude: 8.54},    // Zurich
	"switzerlandwest":    {Latitude: 46.20, Longitude: 6.14},    // Geneva
	"taiwannorth":        {Latitude: 25.03, Longitude: 121.57},  // Taipei
	"uaecentral":         {Latitude: 24.45, Longitude: 54.38},   // Abu Dhabi
	"uaenorth":           {Latitude: 25.20, Longitude: 55.27},   // Dubai
	"uksouth":            {Latitude: 51.51, Longitude: -0.13},   // London
	"ukwest":             {Latitude: 51.48, Longitude: -3.18},   // Cardiff
	"usdodcentral":       {Latitude: 41.59, Longitude: -93.62},  // Des Moines
	"usdodeast":          {Latitude: 36.67, Longitude: -78.39},  // Boydton
	"usgovarizona":       {Latitude: 33.45, Longitude: -112.07}, // Phoenix
	"usgovtexas":         {Latitude: 29.42, Longitude: -98.49},  // San Antonio
	"usgovvirginia":      {Latitude: 36.67, Longitude: -78.39},  // Boydton
	"westcentralus":      {Latitude: 41.14, Longitude: -104.82}, // Cheyenne
	"westeurope":         {Latitude: 52.37, Longitude: 4.90},    // Amsterdam
	"westindia":          {Latitude: 19.08, Longitude: 72.88},   // Mumbai
	"westus":             {Latitude: 37.34, Longitude: -121.89}, // San Jose
	"westus2":            {Latitude: 47.23, Longitude: -119.85}, // Quincy
	"westus3":            {Latitude: 33.45, Longitude: -112.07}, // Phoenix
}
