package main

import (
	"encoding/json"
	"net/http"
	"net/http/httptest"

	"github.com/rogpeppe/go-internal/testscript"
)

func init() { scriptCommands["chatserver"] = positive(2, scriptChatServer) }

// chatserver FILE KEY serves FILE as a chat completion on loopback, at $CHAT_URL, to the bearer of KEY.
func scriptChatServer(ts *testscript.TestScript, args []string) {
	choice := map[string]any{"message": map[string]string{"content": ts.ReadFile(args[0])}, "finish_reason": "stop"}
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.Header.Get("Authorization") != "Bearer "+args[1] {
			w.WriteHeader(http.StatusUnauthorized)
			return
		}
		_ = json.NewEncoder(w).Encode(map[string]any{"choices": []any{choice}})
	}))
	ts.Defer(server.Close)
	ts.Setenv("CHAT_URL", server.URL)
}
