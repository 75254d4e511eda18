package sim

import (
	"cmp"
	"encoding/json"
	"fmt"
	"net/http"
	"slices"
	"strconv"
	"time"

	"github.com/spanlb/spanlb/e2e/internal/sim/lists"
)

// Handler serves the control API for clouds of this world:
//
//	GET    /balancers    a JSON array of [Balancer]
//	GET    /requests     a JSON array of [Request]
//	DELETE /requests     empties the log
//	GET    /faults       a JSON array of [FaultStatus]
//	POST   /faults       adds a [Fault] and answers {"id": 1}
//	DELETE /faults/{id}  removes one
//	DELETE /faults       removes all
//
// A fault is written as {"kind": "latency", "provider": "linode", "delay": "2s"}.
func (w *World) Handler(clouds ...Cloud) http.Handler {
	mux := http.NewServeMux()
	mux.HandleFunc("GET /balancers", func(rw http.ResponseWriter, _ *http.Request) {
		WriteJSON(rw, http.StatusOK, Balancers(clouds...))
	})
	mux.HandleFunc("GET /requests", func(rw http.ResponseWriter, _ *http.Request) {
		WriteJSON(rw, http.StatusOK, w.Requests())
	})
	mux.HandleFunc("DELETE /requests", func(rw http.ResponseWriter, _ *http.Request) {
		w.ResetRequests()
		rw.WriteHeader(http.StatusNoContent)
	})
	mux.HandleFunc("GET /faults", w.getFaults)
	mux.HandleFunc("POST /faults", func(rw http.ResponseWriter, r *http.Request) { w.postFault(rw, r, clouds) })
	mux.HandleFunc("DELETE /faults/{id}", w.deleteFault)
	mux.HandleFunc("DELETE /faults", func(rw http.ResponseWriter, _ *http.Request) {
		w.ClearFaults()
		rw.WriteHeader(http.StatusNoContent)
	})
	return mux
}

// Balancers lists the balancers of several clouds by provider, region and
// name. No list or map in the result is nil.
func Balancers(clouds ...Cloud) []Balancer {
	all := []Balancer{}
	for _, c := range clouds {
		for _, b := range c.Balancers() {
			b.Addresses = append([]string{}, b.Addresses...)
			b.Targets = append([]string{}, b.Targets...)
			b.Healthy = append([]string{}, b.Healthy...)
			b.Ports = append([]Port{}, b.Ports...)
			if b.Tags == nil {
				b.Tags = map[string]string{}
			}
			all = append(all, b)
		}
	}
	slices.SortFunc(all, func(a, b Balancer) int {
		return cmp.Or(cmp.Compare(a.Provider, b.Provider), cmp.Compare(a.Region, b.Region),
			cmp.Compare(a.Name, b.Name), cmp.Compare(a.ID, b.ID))
	})
	return all
}

func (w *World) getFaults(rw http.ResponseWriter, _ *http.Request) {
	type wireFault struct {
		FaultStatus
		Delay string `json:"delay,omitempty"`
	}
	list := []wireFault{}
	for _, f := range w.Faults() {
		wire := wireFault{FaultStatus: f}
		if f.Delay > 0 {
			wire.Delay = f.Delay.String()
		}
		list = append(list, wire)
	}
	WriteJSON(rw, http.StatusOK, list)
}

func (w *World) postFault(rw http.ResponseWriter, r *http.Request, clouds []Cloud) {
	var id int
	fault, err := readFault(r, clouds)
	if err == nil {
		id, err = w.AddFault(fault)
	}
	if err != nil {
		http.Error(rw, "invalid fault: "+err.Error(), http.StatusBadRequest)
		return
	}
	WriteJSON(rw, http.StatusCreated, map[string]int{"id": id})
}

func readFault(r *http.Request, clouds []Cloud) (Fault, error) {
	var wire struct {
		Fault
		Delay string `json:"delay"`
	}
	decoder := json.NewDecoder(http.MaxBytesReader(nil, r.Body, 1<<16))
	decoder.DisallowUnknownFields()
	err := decoder.Decode(&wire)
	if err != nil {
		return Fault{}, err
	}
	if wire.Fault.Delay, err = time.ParseDuration(cmp.Or(wire.Delay, "0")); err != nil {
		return Fault{}, fmt.Errorf(`delay %q is no duration such as "200ms"`, wire.Delay)
	}
	providers := lists.Map(clouds, Cloud.Provider)
	if wire.Provider != "" && !slices.Contains(providers, wire.Provider) {
		return Fault{}, fmt.Errorf("unknown provider %q: use one of %v", wire.Provider, providers)
	}
	return wire.Fault, nil
}

func (w *World) deleteFault(rw http.ResponseWriter, r *http.Request) {
	if id, err := strconv.Atoi(r.PathValue("id")); err != nil || !w.RemoveFault(id) {
		http.Error(rw, "no such fault: GET /faults lists them", http.StatusNotFound)
		return
	}
	rw.WriteHeader(http.StatusNoContent)
}
