package web

import (
	"fmt"
	"reflect"
	"testing"
	"time"

	"github.com/dsmlog/dsm/internal/agent/trail"
)

// A field that a session gains must be packed too.
func TestAPackedSessionLosesNothing(t *testing.T) {
	want, n := new(trail.Session), int64(0)
	var fill func(v reflect.Value)
	fill = func(v reflect.Value) {
		switch n += 100; {
		case !v.CanSet():
		case v.Type() == reflect.TypeFor[time.Time]():
			v.Set(reflect.ValueOf(time.UnixMicro(-n).UTC()))
		case v.Kind() == reflect.Struct:
			for i := range v.NumField() {
				fill(v.Field(i))
			}
		case v.Kind() == reflect.Pointer:
			v.Set(reflect.New(v.Type().Elem()))
			fill(v.Elem())
		case v.Kind() == reflect.String:
			v.SetString(fmt.Sprint(n))
		case v.Kind() == reflect.Bool:
			v.SetBool(true)
		default:
			v.Set(reflect.ValueOf(n).Convert(v.Type()))
		}
	}
	fill(reflect.ValueOf(want).Elem())
	want.Repository, want.Title, want.Seconds = "", "", want.Last.Sub(want.First).Seconds()
	d := &directory{numbers: map[string]uint64{}, agents: map[string]bool{}}
	d.add(new(trail.Session))
	if d.add(want); !reflect.DeepEqual(d.unpack(1, new(trail.Session)), want) {
		t.Errorf("got %+v, want %+v", d.unpack(1, new(trail.Session)), want)
	}
}
