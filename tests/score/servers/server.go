// Usage: server PORT FOLDER. Each request, in a goroutine, syncs a line to a log under a mutex.
package main

import (
	"log"
	"net/http"
	"os"
	"sync"
	"syscall"
)

func must(err error) {
	if err != nil {
		log.Fatal(err)
	}
}

func main() {
	journal, err := os.Create(os.Args[2] + "/log")
	must(err)
	lock, err := os.Create(os.Args[2] + "/lock")
	must(err)
	var mutex sync.Mutex
	handle := func(reply http.ResponseWriter, _ *http.Request) {
		mutex.Lock()
		defer mutex.Unlock()
		must(syscall.Flock(int(lock.Fd()), syscall.LOCK_EX))
		_, err := journal.WriteString("order\n")
		must(err)
		must(journal.Sync())
		must(syscall.Flock(int(lock.Fd()), syscall.LOCK_UN))
		reply.Write([]byte("ok\n"))
	}
	must(http.ListenAndServe("127.0.0.1:"+os.Args[1], http.HandlerFunc(handle)))
}
