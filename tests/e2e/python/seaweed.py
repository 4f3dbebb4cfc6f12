"""Serves SeaweedFS's S3 and Iceberg catalog at HOST, and prints their ports.

Usage: seaweed.py WEED FOLDER HOST

SeaweedFS listens on all addresses whatever its flags say, so it runs in a network namespace of its own, and two
sockets that were opened outside lead to it. Its catalog acknowledges simultaneous commits and keeps only one, so
they are let through one at a time. It names no prefix and has no login: this front names one, and under /secured
asks for a token.
"""

import contextlib
import http.client
import json
import os
import socket
import subprocess
import sys
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import parse_qs

S3, CATALOG, MASTER = 8333, 8181, 9333
CLIENT = {"grant_type": ["client_credentials"], "client_id": ["loader"], "client_secret": ["s3cret &"]}
REQUESTS_PER_TOKEN = 25


class Front(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True
    turn = threading.Lock()
    tokens: dict[str, int] = {}  # noqa: RUF012

    def do_GET(self):
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        with self.turn:
            status, reply = self.answer(body)
        with contextlib.suppress(OSError):
            self.send_response(status)
            self.send_header("Content-Length", str(len(reply)))
            self.end_headers()
            self.wfile.write(reply)

    do_POST = do_DELETE = do_GET

    def answer(self, body):
        if self.path == "/secured/v1/oauth/tokens":
            return self.issue_token(parse_qs(body.decode()))
        if self.path.startswith("/secured/"):
            token = self.headers.get("Authorization", "").removeprefix("Bearer ")
            if not self.tokens.get(token):
                return 401, b"{}"
            self.tokens[token] -= 1
        if "/v1/config" in self.path:
            return 200, b'{"defaults": {}, "overrides": {"prefix": "lake"}}'
        with contextlib.closing(http.client.HTTPConnection("127.0.0.1", CATALOG)) as catalog:
            catalog.request(self.command, self.path.removeprefix("/secured"), body)
            response = catalog.getresponse()
            return response.status, response.read()

    def issue_token(self, form):
        if any(form.get(name) != value for name, value in CLIENT.items()):
            return 401, b'{"error": "invalid_client"}'
        token = os.urandom(8).hex()
        self.tokens[token] = REQUESTS_PER_TOKEN
        return 200, json.dumps({"access_token": token, "token_type": "bearer"}).encode()

    def log_message(self, *_):
        pass


def pump(source, sink):
    with contextlib.suppress(OSError):
        while chunk := source.recv(1 << 16):
            sink.sendall(chunk)
    with contextlib.suppress(OSError):
        sink.shutdown(socket.SHUT_WR)


def relay(listener):
    while True:
        client, _ = listener.accept()
        server = socket.create_connection(("127.0.0.1", S3))
        for ends in (client, server), (server, client):
            ends[0].setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            threading.Thread(target=pump, args=ends, daemon=True).start()


def start(weed, folder):
    subprocess.run(["ip", "link", "set", "lo", "up"], check=True)
    # Its sockets in /tmp have fixed names, by which two servers would mix up their files. So FOLDER becomes /tmp.
    Path(folder, "weed").touch()
    subprocess.run(["mount", "--bind", weed, Path(folder, "weed")], check=True)
    subprocess.run(["mount", "--rbind", folder, "/tmp"], check=True)
    weed, folder = "/tmp/weed", "/tmp"
    keys = [{"accessKey": "lake-id", "secretKey": "lake-key"}]
    config = Path(folder, "s3.json")
    config.write_text(json.dumps({"identities": [{"name": "lake", "credentials": keys, "actions": ["Admin"]}]}))
    flags = ["-ip=127.0.0.1", "-ip.bind=127.0.0.1", "-master.telemetry=false", "-admin.ui=false", "-webdav=false"]
    output = Path(folder, "output")
    with output.open("w") as file:
        command = [weed, "mini", f"-dir={folder}", f"-s3.config={config}", *flags]
        server = subprocess.Popen(command, cwd=folder, stdout=file)
    # Its ports open before its parts know of each other.
    while "Press Ctrl+C" not in output.read_text() or not make_bucket(weed):
        assert server.poll() is None, "SeaweedFS has ended"
        time.sleep(0.2)


def make_bucket(weed):
    command = "s3tables.bucket -create -name lake -account 000000000000\n"
    shell = [weed, "shell", "-master", f"127.0.0.1:{MASTER}"]
    return "ARN:" in subprocess.run(shell, input=command, text=True, capture_output=True, check=False).stdout


def serve(weed, folder, s3, catalog):
    start(weed, folder)
    threading.Thread(target=relay, args=[s3], daemon=True).start()
    front = ThreadingHTTPServer(("", 0), Front, bind_and_activate=False)
    front.socket = catalog
    print("\nports:", s3.getsockname()[1], catalog.getsockname()[1], flush=True)
    front.serve_forever()


def main(weed, folder, host, *inherited):
    if inherited:
        serve(weed, folder, *(socket.socket(fileno=int(number)) for number in inherited))
    listeners = [socket.create_server((host, 0)) for _ in (S3, CATALOG)]
    for listener in listeners:
        listener.set_inheritable(True)
    as_root = ["--map-root-user"] if os.geteuid() else []
    unshare = ["unshare", *as_root, "--net", "--mount", "--pid", "--fork", "--kill-child"]
    os.execvp("unshare", [*unshare, sys.executable, *sys.argv, *(str(it.fileno()) for it in listeners)])


main(*sys.argv[1:])
