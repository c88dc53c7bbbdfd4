"""The HTTP front of moto: the call log, faults on the wire, and plain files."""

import json
import re
import shutil
import socketserver
import ssl
import subprocess
import sys
import threading
import time
from collections.abc import Callable
from http.server import BaseHTTPRequestHandler
from pathlib import Path
from typing import Any
from urllib.parse import parse_qs, parse_qsl, unquote, urlsplit

from moto.moto_server.werkzeug_app import DomainDispatcherApplication, create_backend_app
from werkzeug.test import Client

import iam
import metadata
import services
from faults import Fault, is_write
from gce import api, discovery
from gce.iam import USER_TOKEN
from net import ROUTER
from sandbox import hurry
from world import Json, World

PORT = 4566
# The test's own calls use this access key, and are neither logged nor faulted.
ADMIN = "bed-admin"


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True
    world: World
    moto: Client

    def log_message(self, format: str, *args: Any) -> None:
        pass

    def send_head(self, status: int, length: int) -> None:
        self.send_response_only(status)
        clock = self.world.fault("clock")
        self.send_header("Date", self.date_time_string(time.time() + (clock["ahead"] if clock else 0)))
        if self.path.endswith("/") and self.command == "GET":
            self.send_header("Content-Type", "text/html")
        self.send_header("Content-Length", str(length))
        self.end_headers()

    def signer(self) -> re.Match[str] | None:
        """The access key, the region and the service."""
        return re.search(r"Credential=([^/]+)/\d+/([\w-]+)/([\w-]+)/", self.headers.get("Authorization", ""))

    def serve_other(self) -> bool:
        """Answers, if the request is for the metadata service, S3 or Google."""
        url, signer = urlsplit(self.path), self.signer()
        if url.path.startswith((*discovery.APIS, "/token")):
            self.serve_google(url.path, {name: ",".join(values) for name, values in parse_qs(url.query).items()})
            return True
        if url.path.startswith("/computeMetadata/") and self.command == "GET":
            with self.world.lock:
                page = self.world.project.describe(self.client_address[0], url.path, self.headers)
            status, body, headers = 404 if page is None else 200, (page or "").encode(), []
        elif url.path.startswith("/computeMetadata/"):
            value = self.rfile.read(int(self.headers.get("Content-Length", 0))).decode()
            with self.world.lock:
                status = self.world.project.publish(self.client_address[0], url.path, self.headers, value)
            body, headers = b"", []
        elif url.path.startswith("/latest/"):
            status, text = metadata.answer(self.world, self.command, url.path, self.headers, self.client_address[0])
            body, headers = text.encode(), [("x-aws-ec2-metadata-token-ttl-seconds", "60")]
        elif signer and signer[3] == "s3":
            status, body, headers = self.s3(signer[1], url.path, url.query)
        elif unquote(url.path).split("/")[1] in self.world.project.storage.buckets:
            status, body, headers = self.cloud_storage(url.path, url.query)
        else:
            return False
        self.send_response(status)
        for name, value in ({"Content-Length": str(len(body))} | {name.title(): value for name, value in headers}).items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(b"" if self.command == "HEAD" else body)
        return True

    def serve_google(self, path: str, query: Json) -> None:
        text = self.rfile.read(length := int(self.headers.get("Content-Length", 0)))
        if len(text) < length:
            raise ConnectionError("the client died in mid-request")
        if path == "/token":
            grant = {"access_token": USER_TOKEN, "token_type": "Bearer", "expires_in": 3600}
            status, reply = (400, {"error": "invalid_grant"}) if b"revoked" in text else (200, grant)
            self.send_head(status, len(text := json.dumps(reply).encode()))
            self.wfile.write(text)
            return
        method, given = discovery.route(self.command, path)
        action, given, body = method["id"].partition(".")[2], given | query, json.loads(text or "{}")
        self.world.errors += [f"{action}: {fault}" for fault in discovery.faults(method, given, body)]
        # The real wait also returns before the end, after two minutes.
        deadline = time.time() + 1
        while given.get("operation") in self.world.project.pending and time.time() < deadline:
            time.sleep(0.02)

        token = self.headers.get("Authorization", "").removeprefix("Bearer ")
        call = {"action": action, "key": "google", "service": "google", "request": given | {"body": body}, "token": token}
        self.exchange(call, lambda: api.answer(self.world.project, token, action, given, body))

    def s3(self, key: str, path: str, query: str) -> tuple[int, bytes, list[tuple[str, str]]]:
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        request = dict(parse_qsl(query)) | {"path": unquote(path), "method": self.command}
        call = {"action": "S3", "key": key, "region": "", "service": "s3", "request": request}
        if key != ADMIN and (denial := iam.denial(self.world, call)):
            return *services.refusal("s3", "AccessDenied", denial), []
        return self.ask_s3(dict(self.headers), body)

    def cloud_storage(self, path: str, query: str) -> tuple[int, bytes, list[tuple[str, str]]]:
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        token, parameters = self.headers.get("Authorization", "").removeprefix("Bearer "), dict(parse_qsl(query, True))
        try:
            self.world.project.storage.check_xml(token, self.command, unquote(path), parameters)
        except discovery.Refusal as refusal:
            return *services.refusal("s3", "AccessDenied", refusal.message), []
        signed = f"AWS4-HMAC-SHA256 Credential={ADMIN}/20270101/us-east-1/s3/aws4_request, SignedHeaders=host, Signature=0"
        return self.ask_s3(dict(self.headers) | {"Authorization": signed}, body)

    def ask_s3(self, headers: dict[str, str], body: bytes) -> tuple[int, bytes, list[tuple[str, str]]]:
        with self.world.lock:
            reply = self.moto.open(self.path, method=self.command, headers=list(headers.items()), data=body)
        return reply.status_code, reply.get_data(), list(reply.headers.items())

    def do_PUT(self) -> None:
        self.serve_other()

    do_DELETE = do_PUT

    def do_HEAD(self) -> None:
        if self.serve_other():
            return
        self.send_head(200 if self.content(urlsplit(self.path).path) else 404, 0)

    def content(self, path: str) -> Json | None:
        for start, served in self.world.files.items():
            if "folder" in served and path.startswith(f"{start}/"):
                file = Path(served["folder"], unquote(path.removeprefix(f"{start}/")))
                file = file / "index.html" if file.is_dir() else file
                return {"file": file} if file.is_file() else None
        return self.world.files.get(path)

    def do_GET(self) -> None:
        if self.serve_other():
            return
        path = urlsplit(self.path).path
        self.world.calls.append({"action": f"Get {path}", "from": self.client_address[0]})
        match self.content(path):
            case {"text": text}:
                self.send_head(200, len(text.encode()))
                self.wfile.write(text.encode())
            case {"file": name}:
                self.send_head(200, Path(name).stat().st_size)
                with open(name, "rb") as file:
                    shutil.copyfileobj(file, self.wfile)
            case {"redirect": location}:
                self.send_response_only(302)
                self.send_header("Location", location)
                self.send_header("Content-Length", "0")
                self.end_headers()
            case _:
                self.send_head(404, 0)

    def do_POST(self) -> None:
        if self.serve_other():
            return
        body = self.rfile.read(length := int(self.headers.get("Content-Length", 0)))
        scope = self.signer()
        if self.path.startswith("/hooks/"):
            self.take_webhook(body.decode())
            return
        if len(body) < length or not scope:
            raise ConnectionError("the client died in mid-request")
        if target := self.headers.get("X-Amz-Target"):
            action, request = target.rpartition(".")[2], json.loads(body)
        else:
            request = dict(parse_qsl(body.decode(), keep_blank_values=True))
            action = request["Action"]
        call = {"action": action, "key": scope[1], "region": scope[2], "service": scope[3], "request": request}
        self.exchange(call, lambda: self.answer(call, body))

    def take_webhook(self, body: str) -> None:
        """Any path under /hooks/ takes a post. /hooks/silent never answers, and /hooks/gone refuses."""
        self.world.posts.append({"path": self.path, "type": self.headers.get("Content-Type"), "body": body})
        if self.path == "/hooks/silent":
            time.sleep(3600)
        self.send_head(404 if self.path == "/hooks/gone" else 200, 0)

    def exchange(self, call: Json, answer: Callable[[], services.Reply]) -> None:
        call["at"] = time.time()
        self.world.open_calls.append(call["action"])
        try:
            self.send_through_faults(call, answer)
        finally:
            self.world.open_calls.remove(call["action"])

    def send_through_faults(self, call: Json, answer: Callable[[], services.Reply]) -> None:
        action, key = call["action"], call["key"]
        with self.world.lock:
            hits = [fault for fault in self.world.faults if key != ADMIN and fault.hits(action, key)]
        faults = {(fault.name, fault.options.get("after", True)): fault for fault in hits}

        self.hold(faults.get(("hold", False)))
        with self.world.lock:
            refused = faults.get(("error", False))
            try:
                status, reply = self.refuse(call, refused) if refused else answer()
            except Exception as error:
                self.world.errors.append(f"{action} is not emulated: {error!r}")
                status, reply = services.refusal(call["service"], "BedUnsupported", "The bed could not answer.")
            if failed := faults.get(("error", True)):
                status, reply = self.refuse(call, failed)
            found = re.search(rb'<Code>(.*?)<|"__type": ?"(.*?)"', reply) if status >= 400 else None
            call["error"] = found and (found[1] or found[2]).decode()
            call["rows"] = reply.count(b"<spotPrice>")
            if is_write(action):
                self.world.sync()
                self.world.firewall.update()
            if key != ADMIN:
                self.world.calls.append(call)
        self.hold(faults.get(("hold", True)))
        if ("lost-reply", True) in faults:
            self.close_connection = True
        else:
            self.send_head(services.STATUS.get(call["error"], status), len(reply))
            self.wfile.write(reply)

    def hold(self, fault: Fault | None) -> None:
        if fault:
            released = self.world.released
            self.world.held += 1
            released.wait()

    def refuse(self, call: Json, fault: Fault) -> services.Reply:
        if call["service"] == "google":
            return api.refusal(api.REASONS.get(fault["code"], 400), fault["code"], fault["message"])
        return services.refusal(call["service"], fault["code"], fault["message"])

    def answer(self, call: Json, body: bytes) -> services.Reply:
        if call["key"] != ADMIN and (denial := iam.denial(self.world, call)):
            code = "UnauthorizedOperation" if call["service"] == "ec2" else "AccessDeniedException"
            return services.refusal(call["service"], code, denial)
        if reply := services.answer(self.world, call["service"], call["region"], call["key"], call["request"]):
            return reply
        response = self.moto.post(self.path, headers=list(self.headers.items()), data=body)
        return response.status_code, response.get_data()


class Server(socketserver.ThreadingTCPServer):
    request_queue_size = 512
    daemon_threads = True

    def serve_forever(self, poll_interval: float = 0.5) -> None:
        hurry()
        super().serve_forever(poll_interval)

    def handle_error(self, request: Any, client_address: Any) -> None:
        if not isinstance(sys.exception(), ConnectionError | ssl.SSLError):  # a client may hang up
            super().handle_error(request, client_address)


def serve_tls(world: World) -> str:
    """Serves the API on the next port too. Returns the certificate of the private authority that vouches for it."""

    def make(name: str, *options: str) -> None:
        new = ["openssl", "req", "-x509", "-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256", "-nodes"]
        files = ["-subj", f"/CN={name}", "-keyout", f"{name}.key", "-out", f"{name}.pem"]
        subprocess.run([*new, *files, *options], cwd=world.work, check=True, capture_output=True)

    make("authority")
    leaf = ["-addext", "subjectAltName=IP:127.0.0.1", "-addext", "basicConstraints=CA:FALSE"]
    make("server", "-CA", "authority.pem", "-CAkey", "authority.key", *leaf)
    context, server = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER), Server(("127.0.0.1", PORT + 1), Handler)
    context.load_cert_chain(world.work / "server.pem", world.work / "server.key")
    server.socket = context.wrap_socket(server.socket, server_side=True)
    threading.Thread(target=server.serve_forever, daemon=True).start()
    return (world.work / "authority.pem").read_text()


def start(world: World) -> None:
    Handler.world = world
    Handler.moto = Client(DomainDispatcherApplication(create_backend_app), use_cookies=False)
    with world.network.inside_vpc():
        for_nodes = Server((ROUTER, PORT), Handler)
    for server in Server(("127.0.0.1", PORT), Handler), for_nodes:
        threading.Thread(target=server.serve_forever, daemon=True).start()
