//go:build !linux

package wrap

import "syscall"

func attributes() *syscall.SysProcAttr { return new(syscall.SysProcAttr) }
