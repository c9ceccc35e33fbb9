"""A process's read-only HTTP server: /metrics, and any routes that the process adds."""

import socket
import socketserver
import threading
from collections.abc import Callable
from http import HTTPStatus
from typing import Any
from urllib.parse import urlsplit

from prometheus_client import CollectorRegistry, MetricsHandler

from tieline_wire.common.address import Address

Routes = dict[str, tuple[str, Callable[[], bytes]]]  # path -> (content type, function that renders the body)


class _Handler(MetricsHandler):
    server: "WebServer"
    timeout = 5

    def do_GET(self) -> None:
        path = urlsplit(self.path).path
        if path == "/metrics":
            self.registry = self.server.registry
            super().do_GET()
        elif path in self.server.routes:
            content_type, render = self.server.routes[path]
            content = render()
            self.send_response(HTTPStatus.OK)
            self.send_header("Content-Type", f"{content_type}; charset=utf-8")
            self.send_header("Content-Length", str(len(content)))
            self.send_header("Content-Security-Policy", "default-src 'self'; img-src data:")
            self.send_header("Cache-Control", "no-store")
            self.end_headers()
            self.wfile.write(content)
        else:
            self.send_error(HTTPStatus.NOT_FOUND)


class WebServer(socketserver.ThreadingTCPServer):  # HTTPServer would do a DNS lookup at start-up
    allow_reuse_address = True
    daemon_threads = True

    def __init__(self, address: Address, registry: CollectorRegistry) -> None:
        self.address_family = socket.AF_INET6 if address.is_ipv6 else socket.AF_INET
        self.registry = registry
        self.routes: Routes = {}
        try:
            super().__init__(address, _Handler)
        except (OSError, OverflowError) as error:
            raise address.build_listen_error("--http", getattr(error, "errno", None)) from None
        self.address = Address(address.host, self.server_address[1])

    def start(self) -> None:
        """Serve until the process ends."""
        threading.Thread(target=self.serve_forever, kwargs={"poll_interval": 3600}, daemon=True).start()

    def handle_error(self, request: Any, client_address: Any) -> None:
        """Log no traceback for a client that disconnects or sends a malformed request."""
