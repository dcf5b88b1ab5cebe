// The bare app on Go's net/http: `server PORT`.
package main

import (
	"encoding/json"
	"log"
	"net/http"
	"os"
	"time"
)

func hello(w http.ResponseWriter, _ *http.Request) {
	w.Header().Set("Content-Type", "application/json")
	json.NewEncoder(w).Encode(map[string]string{"message": "Hello, World!"})
}

func main() {
	http.HandleFunc("/hello", hello)
	http.HandleFunc("/healthz", hello)
	http.HandleFunc("/wait", func(w http.ResponseWriter, r *http.Request) {
		time.Sleep(100 * time.Millisecond)
		hello(w, r)
	})
	log.Fatal(http.ListenAndServe("127.0.0.1:"+os.Args[1], nil))
}
