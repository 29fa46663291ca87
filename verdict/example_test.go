package verdict_test

import (
	"encoding/json"
	"fmt"
	"log"

	"github.com/dsmlog/dsm/verdict"
)

// A report reads the output of `dsm verify --json`, shortened here.
func Example() {
	output := `{"schema_version":"dsm.verify.v1","status":"TAMPERED","shards":[
		{"shard_id":"sessions","status":"TAMPERED","standing":[{"first":0,"last":6}]}]}`

	var report verdict.Report
	if err := json.Unmarshal([]byte(output), &report); err != nil {
		log.Fatal(err)
	}
	fmt.Println("passes:", report.OK())
	for _, shard := range report.Shards {
		fmt.Println(shard.ID, "entry 6 stands:", shard.Stands(6), "entry 7:", shard.Stands(7))
	}
	// Output:
	// passes: false
	// sessions entry 6 stands: true entry 7: false
}
