package plan

import (
	"reflect"
	"testing"
)

// A field with no tag would be read from a request, whose sender could then say which agent it is.
func TestEveryFieldOfAnOperationSaysWhetherItIsSent(t *testing.T) {
	for field := range reflect.TypeFor[Operation]().Fields() {
		if field.Tag.Get("json") == "" {
			t.Errorf("%s has no json tag", field.Name)
		}
	}
}
