package testenv

import (
	"errors"
	"os"
	"strings"
)

// NoAWS returns the variables that keep dsm from the user's AWS profiles and from a
// metadata service. A test that builds a process's environment from nothing adds them.
func NoAWS() []string {
	return []string{"AWS_EC2_METADATA_DISABLED=true", "AWS_CONFIG_FILE=" + os.DevNull, "AWS_SHARED_CREDENTIALS_FILE=" + os.DevNull}
}

// LeaveAWS leaves this process and its children no AWS variable but those of [NoAWS]:
// the others may name a role, a container's credentials or a server.
func LeaveAWS() (err error) {
	for _, variable := range os.Environ() {
		if name, _, _ := strings.Cut(variable, "="); strings.HasPrefix(name, "AWS_") || strings.HasPrefix(name, "AMAZON_") {
			err = errors.Join(err, os.Unsetenv(name))
		}
	}
	for _, variable := range NoAWS() {
		name, value, _ := strings.Cut(variable, "=")
		err = errors.Join(err, os.Setenv(name, value))
	}
	return err
}
