package export

import "testing"

func TestCellsStayText(t *testing.T) {
	for _, cell := range []string{"=1+1", "+x", "-x", "@SUM(A1)", "\t=1", " =1", "\r=1", "＝1", "'x", "007", "1e5", "1/2", "1234567890123456789"} {
		if got := asText(cell); got != "'"+cell {
			t.Errorf("%q became %q", cell, got)
		}
	}
	for _, cell := range []string{"", "e", "a=1", `"=1"`, `{"a":-1}`, "79bac5a3-a830"} {
		if got := asText(cell); got != cell {
			t.Errorf("%q became %q", cell, got)
		}
	}
}
