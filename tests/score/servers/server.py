"""Usage: server.py PORT FOLDER. Each request, in a new thread, syncs a line under a file lock."""

import fcntl
import os
import sys
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

PORT, FOLDER = sys.argv[1:]


class Handler(BaseHTTPRequestHandler):
    def do_GET(self) -> None:
        with open(f"{FOLDER}/lock", "a") as lock, open(f"{FOLDER}/log", "ab", 0) as journal:
            fcntl.flock(lock, fcntl.LOCK_EX)
            journal.write(b"order\n")
            os.fdatasync(journal)
        self.send_response(200)
        self.end_headers()
        self.wfile.write(b"ok\n")


ThreadingHTTPServer(("127.0.0.1", int(PORT)), Handler).serve_forever()
