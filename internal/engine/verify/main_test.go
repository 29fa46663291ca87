package verify

import (
	"testing"

	"github.com/dsmlog/dsm/internal/testkit/testenv"
)

func TestMain(m *testing.M) { testenv.Main(m) }
