package pod

import (
	"context"
	"encoding/json"
	"fmt"
	"os"
	"os/signal"
	"syscall"
)

const (
	// Subcommand marks a run as a Pod. A program that gets it as its first argument must call Main
	// with the second.
	Subcommand = "pod"
	// Port is where a Pod that is a process listens.
	Port = 8080
)

// Command runs this very program as a Pod.
func Command(id Identity) ([]string, error) {
	arg, err := json.Marshal(id)
	return []string{"/proc/self/exe", Subcommand, string(arg)}, err
}

// Main serves as a Pod until SIGTERM, and then finishes the open requests.
func Main(arg string) error {
	var id Identity
	if err := json.Unmarshal([]byte(arg), &id); err != nil {
		return fmt.Errorf("read the Pod's identity: %w", err)
	}
	terminated := make(chan os.Signal, 1)
	signal.Notify(terminated, syscall.SIGTERM)
	server, err := Listen(id, fmt.Sprint(":", Port))
	if err != nil {
		return err
	}
	<-terminated
	server.Stop(context.Background())
	return nil
}
