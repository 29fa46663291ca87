package main

import (
	"fmt"
	"os"
	"runtime"
	"strings"

	"github.com/dsmlog/dsm/internal/base/text"
)

// describeMachine returns the line that figures are quoted with.
func describeMachine(e *env) string {
	firstLine := func(name string, args ...string) string {
		out, err := e.output(program(name, args...))
		if err != nil {
			return "unknown"
		}
		line, _, _ := strings.Cut(out, "\n")
		return line
	}
	cpu := linuxCPU()
	if cpu == "" {
		cpu = firstLine("sysctl", "-n", "machdep.cpu.brand_string")
	}
	return fmt.Sprintf("%s, %d cores, %s %s, filesystem %s, %s, %s entries.",
		cpu, runtime.GOMAXPROCS(0), firstLine("uname", "-sr"), runtime.GOARCH,
		firstLine("findmnt", "-n", "-o", "FSTYPE", "-T", e.root), runtime.Version(), text.Number(e.n))
}

func linuxCPU() string {
	info, _ := os.ReadFile("/proc/cpuinfo") // absent on other systems
	for line := range strings.Lines(string(info)) {
		if name, model, _ := strings.Cut(line, ":"); strings.TrimSpace(name) == "model name" {
			return strings.TrimSpace(model)
		}
	}
	return ""
}
