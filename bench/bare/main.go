// Command bare reads each request and answers as a collector would, but checks, signs and
// stores nothing. It is the least that recording over HTTP can cost.
package main

import (
	"fmt"
	"io"
	"log"
	"net"
	"net/http"
	"time"
)

func main() {
	listener, err := net.ListenTCP("tcp", &net.TCPAddr{IP: net.IPv4(127, 0, 0, 1)})
	if err != nil {
		log.Fatal(err)
	}
	fmt.Printf("listening on http://%s\n", listener.Addr())
	reply := fmt.Appendf(nil, `{"id":"v1:%064d"}`+"\n", 0)
	server := http.Server{ReadHeaderTimeout: time.Minute, Handler: http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if _, err := io.ReadAll(r.Body); err == nil {
			w.Header().Set("Content-Type", "application/x-ndjson")
			_, _ = w.Write(reply) // the client counts its replies
		}
	})}
	log.Fatal(server.Serve(listener))
}
