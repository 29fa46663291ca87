package record

import (
	"crypto/rand"
	"fmt"
	"time"
)

// NewSessionID makes up the ID of a session that starts now.
func NewSessionID(now time.Time) string {
	var random [6]byte
	_, _ = rand.Read(random[:]) // never fails
	return fmt.Sprintf("session_%d_%x", now.Unix(), random)
}
