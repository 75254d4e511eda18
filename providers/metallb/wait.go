package metallb

import "time"

const (
	// normalDelay is how long MetalLB takes for a step when all is well.
	normalDelay = 2 * time.Second
	// reportAfter is how long a step may take before it is reported to the user. It is longer than a restart of
	// MetalLB's Pods.
	reportAfter = 30 * time.Second
)

// wait is a step that MetalLB has yet to take.
type wait struct {
	step  string
	since time.Time
}

// waited returns for how long a child has been seen to wait for a step.
func (d *driver) waited(id, step string) time.Duration {
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.waits[id].step != step {
		d.waits[id] = wait{step, time.Now()}
	}
	return time.Since(d.waits[id].since)
}

func (d *driver) clearWait(id string) {
	d.mu.Lock()
	defer d.mu.Unlock()
	delete(d.waits, id)
}

func pollInterval(waited time.Duration) time.Duration {
	return min(max(waited/2, 250*time.Millisecond), 2*time.Second)
}
