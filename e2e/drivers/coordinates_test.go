// Package drivers tests what holds for the drivers of all clouds.
package drivers

import (
	"regexp"
	"slices"
	"testing"

	awssim "github.com/spanlb/spanlb/e2e/internal/sim/aws"
	azuresim "github.com/spanlb/spanlb/e2e/internal/sim/azure"
	gcpsim "github.com/spanlb/spanlb/e2e/internal/sim/gcp"
	hetznersim "github.com/spanlb/spanlb/e2e/internal/sim/hetzner"
	linodesim "github.com/spanlb/spanlb/e2e/internal/sim/linode"
	"github.com/spanlb/spanlb/providers"
	"github.com/spanlb/spanlb/providers/aws"
	"github.com/spanlb/spanlb/providers/azure"
	"github.com/spanlb/spanlb/providers/gcp"
	"github.com/spanlb/spanlb/providers/hetzner"
	"github.com/spanlb/spanlb/providers/linode"
)

var clouds = []struct {
	providers.Info
	simulated []string
}{
	{aws.New().Info(), awssim.Regions()},
	{azure.New().Info(), azuresim.Regions()},
	{gcp.New().Info(), gcpsim.Regions()},
	{hetzner.New().Info(), hetznersim.Regions()},
	{linode.New().Info(), linodesim.Regions()},
}

func TestEverySimulatedRegionHasCoordinates(t *testing.T) {
	for _, cloud := range clouds {
		for _, name := range cloud.simulated {
			if _, ok := cloud.Coordinates[name]; !ok {
				t.Errorf("add %s to providers/%s/coordinates.go", name, cloud.Name)
			}
		}
	}
}

type area struct {
	name                     string
	south, north, west, east float64
	regions                  string // A pattern for their names.
}

// areas are tried in order. None crosses the equator or the prime meridian, so a wrong sign always falls outside.
var areas = []area{
	{"Oceania", -45, -25, 140, 180, `australia|zealand|^(au|nz)-|^ap-southeast(-[246])?$`},
	{"Java", -9, -5, 105, 115, `indonesia|^id-|^ap-southeast-3$|^asia-southeast2$`},
	{"Asia", 0, 45, 68, 145, `asia|india|china|japan|korea|malaysia|taiwan|^(ap|cn|in|jp|my|sg)-|^sin$`},
	{"the Middle East", 20, 34, 34, 57, `israel|qatar|saudi|uae|^(il|me)-`},
	{"South Africa", -35, -22, 16, 33, `africa|^(af|za)-`},
	{"Colombia", 0, 12, -79, -67, `^co-`},
	{"South America", -40, -15, -75, -40, `southamerica|brazil|chile|^(br|cl|sa)-`},
	{"Britain, Ireland and Spain", 36, 59, -10, 0,
		`spain|northeurope|^(uk|es-|gb-)|^eu-(west(-[12])?|south-2)$|^europe-(west2|southwest1)$`},
	{"the rest of Europe", 41, 65, 0, 30, `europe|austria|belgium|denmark|france|germany|italy|norway|poland|sweden|` +
		`switzerland|^(eu|eusc|de|fr|it|nl|no|se)-|^(fsn|hel|nbg)1$`},
	{"North America", 18, 55, -125, -70, `northamerica|canada|mexico|^us|us\d?(euap)?$|^(ca|mx)-|^(ash|hil)$`},
}

func TestRegionsLieWhereTheirNamesSay(t *testing.T) {
	for _, cloud := range clouds {
		for name, at := range cloud.Coordinates {
			i := slices.IndexFunc(areas, func(a area) bool { return regexp.MustCompile(a.regions).MatchString(name) })
			if i < 0 {
				t.Errorf("%s/%s matches no area: add it to one", cloud.Name, name)
				continue
			}
			a := areas[i]
			if at.Latitude <= a.south || at.Latitude >= a.north || at.Longitude <= a.west || at.Longitude >= a.east {
				t.Errorf("%s/%s is at %s, outside %s", cloud.Name, name, at, a.name)
			}
		}
	}
}
