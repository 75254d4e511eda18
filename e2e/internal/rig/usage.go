package rig

import (
	"errors"
	"fmt"
	"os"
	"strconv"
	"strings"
	"time"

	"github.com/spanlb/spanlb/e2e/internal/programs"
)

// tick is the unit of CPU time in /proc.
const tick = 10 * time.Millisecond

// Usage is what a process has used since it started.
type Usage struct {
	// CPU is user and system time together.
	CPU time.Duration
	// PeakMiB is its largest resident size.
	PeakMiB float64
}

// UsageOf reads a running controller's usage.
func UsageOf(c Controller) (Usage, error) {
	p := c.Process()
	if !p.Running() {
		return Usage{}, p.Ended()
	}
	return usageOf(p.PID())
}

// Overhead is the CPU time of the programs that share the machine with the controller.
type Overhead struct {
	APIServer, Etcd time.Duration
	// Simulators is that of this whole process.
	Simulators time.Duration
}

// Overhead returns what has been used so far. A program that has ended counts as zero.
func (r *Rig) Overhead() Overhead {
	cpuOf := func(program programs.Program) time.Duration {
		var u Usage
		if p := r.Process(program); p != nil {
			u, _ = usageOf(p.PID())
		}
		return u.CPU
	}
	own, _ := usageOf(os.Getpid())
	return Overhead{cpuOf(programs.APIServer), cpuOf(programs.Etcd), own.CPU}
}

// Since returns what has been used between two readings.
func (o Overhead) Since(earlier Overhead) Overhead {
	return Overhead{o.APIServer - earlier.APIServer, o.Etcd - earlier.Etcd, o.Simulators - earlier.Simulators}
}

func (o Overhead) String() string {
	return fmt.Sprintf("API server %.1f s, etcd %.1f s, simulators %.1f s",
		o.APIServer.Seconds(), o.Etcd.Seconds(), o.Simulators.Seconds())
}

func usageOf(pid int) (u Usage, err error) {
	stat, statErr := os.ReadFile(fmt.Sprintf("/proc/%d/stat", pid))
	status, statusErr := os.ReadFile(fmt.Sprintf("/proc/%d/status", pid))
	if err := errors.Join(statErr, statusErr); err != nil {
		return u, err
	}
	// The program's name, in brackets, may hold spaces. utime and stime are the
	// 12th and 13th fields after it.
	fields := strings.Fields(string(stat[strings.LastIndexByte(string(stat), ')')+1:]))
	for _, field := range fields[11:13] {
		ticks, err := strconv.Atoi(field)
		if err != nil {
			return u, err
		}
		u.CPU += time.Duration(ticks) * tick
	}
	_, peak, _ := strings.Cut(string(status), "VmHWM:")
	var kib float64
	_, err = fmt.Sscan(peak, &kib)
	u.PeakMiB = kib / 1024
	return u, err
}
