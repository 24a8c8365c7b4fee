package main

import (
	"os"
	"runtime"
)

// keepSpareProcessor lets two goroutines run at once on a machine with one core. A cluster's process spends
// much of its time in system calls. With no idle P, the runtime's monitor takes the caller's away at each
// of them, and wakes another thread: that cost a quarter of a program's bandwidth.
func keepSpareProcessor() {
	if runtime.GOMAXPROCS(0) == 1 && os.Getenv("GOMAXPROCS") == "" {
		runtime.GOMAXPROCS(2)
	}
}
