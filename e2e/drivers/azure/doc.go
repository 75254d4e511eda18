// Package azure tests the Azure driver against the simulator.
package azure
