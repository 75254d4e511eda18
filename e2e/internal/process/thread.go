package process

import (
	"os"
	"runtime"
	"syscall"
)

// GoOnOwnThread runs fn in the background on a thread that ends with it, so that fn
// may move the thread to other namespaces.
func GoOnOwnThread(fn func()) {
	go func() {
		runtime.LockOSThread()
		if syscall.Gettid() != os.Getpid() {
			fn()
			return
		}
		// The main thread cannot end, and /proc shows its namespaces as the process's. Keep it
		// locked, so that the next attempt runs on another thread.
		elsewhere := make(chan struct{})
		GoOnOwnThread(func() {
			close(elsewhere)
			fn()
		})
		<-elsewhere
		runtime.UnlockOSThread()
	}()
}
