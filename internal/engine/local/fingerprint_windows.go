package local

import (
	"os"
	"strconv"
	"syscall"
)

// fingerprintOf returns what a file keeps when its folder is renamed, and no copy has.
func fingerprintOf(name string) string {
	info, err := os.Stat(name)
	if err != nil {
		return ""
	}
	attributes, ok := info.Sys().(*syscall.Win32FileAttributeData)
	if !ok {
		return ""
	}
	return strconv.FormatInt(attributes.CreationTime.Nanoseconds(), 10)
}
