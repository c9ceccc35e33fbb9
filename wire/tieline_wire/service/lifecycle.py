"""A daemon's life cycle: logging, signals, metrics, and notifications to systemd or `sim up`."""

import gc
import json
import logging
import os
import signal
import socket
import sys
import threading
import time
from collections.abc import Callable
from contextlib import ExitStack, suppress
from typing import Any, Self

from tieline_wire.common.address import Address
from tieline_wire.protocol.messages import RefusedError
from tieline_wire.service.metrics import Metrics
from tieline_wire.service.web import WebServer

log = logging.getLogger(__name__)
_WARNING_INTERVAL_SECONDS = 30.0
_WATCHDOG_INTERVAL_SECONDS = 1.0


class StoppedError(Exception):
    """The process was asked to stop."""


class Service:
    """A context manager that exits cleanly on SIGTERM or SIGINT. The main loop must call `tick` a few times a second.

    With `quiet`, routine events such as peers connecting are not logged.
    """

    def __init__(self, role: str, http: Address, quiet: bool = False) -> None:
        _set_up_logging(role, quiet)
        self.role = role
        self.metrics = Metrics()
        self.web = WebServer(http, self.metrics.registry)
        self.on_tick: list[Callable[[], None]] = []
        self.reload_requested = False
        self.stop_signal: int | None = None
        self._exit_stack = ExitStack()
        self._warned_at: dict[str, float] = {}
        self._next_watchdog_at = 0.0
        signal.signal(signal.SIGHUP, self._request_reload)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, exception_type: type[BaseException] | None, *_: Any) -> bool:
        _notify_systemd("STOPPING=1")
        self._exit_stack.close()
        return exception_type is StoppedError

    def on_exit(self, callback: Callable[[], Any]) -> None:
        self._exit_stack.callback(callback)

    def notify_ready(self, listen: Address | None = None, supervised: bool = False) -> None:
        """Report that start-up is complete. If `supervised`, print the addresses and stop at EOF on standard input."""
        signal.signal(signal.SIGTERM, self.request_stop)
        signal.signal(signal.SIGINT, self.request_stop)
        self.web.start()
        gc.freeze()  # otherwise a full collection would traverse every imported module during some step
        listening = f", listening on {listen}" if listen else ""
        log.info("ready%s; metrics at http://%s/metrics", listening, self.web.address)
        _notify_systemd("READY=1")
        if supervised:
            threading.Thread(target=self._stop_on_stdin_eof, daemon=True).start()
            with suppress(BrokenPipeError):
                addresses = {"listen": listen and str(listen), "http": str(self.web.address)}
                os.write(sys.stdout.fileno(), json.dumps(addresses).encode() + b"\n")

    def tick(self) -> None:
        if self.stop_signal:
            raise StoppedError
        if (now := time.monotonic()) >= self._next_watchdog_at:
            self._next_watchdog_at = now + _WATCHDOG_INTERVAL_SECONDS
            _notify_systemd("WATCHDOG=1")
        for callback in self.on_tick:
            callback()

    def count_refusal(self, error: RefusedError) -> None:
        self.metrics.refused[error.reason].inc()
        self.warn_rate_limited(error.reason, f"refused a message ({error.reason}): {error}")

    def warn_rate_limited(self, topic: str, text: str) -> None:
        """Log `text`, at most once per interval for each `topic`, so that a faulty peer cannot flood the journal."""
        now = time.monotonic()
        if now - self._warned_at.get(topic, -_WARNING_INTERVAL_SECONDS) >= _WARNING_INTERVAL_SECONDS:
            self._warned_at[topic] = now
            log.warning("%s", text)

    def request_stop(self, signal_number: int, *_: Any) -> None:
        self.stop_signal = signal_number

    def _request_reload(self, *_: Any) -> None:
        self.reload_requested = True

    def _stop_on_stdin_eof(self) -> None:
        while os.read(sys.stdin.fileno(), 1024):
            pass
        self.stop_signal = signal.SIGTERM


class _LineFormatter(logging.Formatter):
    """Formats each record as one line of printable characters, and provides its syslog priority."""

    def format(self, record: logging.LogRecord) -> str:
        record.priority = {logging.ERROR: 3, logging.WARNING: 4}.get(record.levelno, 6)
        return "".join(character if character.isprintable() else " " for character in super().format(record))


def _set_up_logging(role: str, quiet: bool) -> None:
    log_format = "<{priority}>{message}" if "JOURNAL_STREAM" in os.environ else "{asctime} {role}: {message}"
    handler = logging.StreamHandler()
    handler.setFormatter(_LineFormatter(log_format, "%H:%M:%S", style="{", defaults={"role": role}))
    for package in ("tieline_wire", "tieline_sim.live", "tieline_agents", "tieline_coordinator"):
        logger = logging.getLogger(package)
        logger.handlers, logger.propagate = [handler], False
        logger.setLevel(logging.WARNING if quiet and package == "tieline_wire" else logging.INFO)


def _notify_systemd(state: str) -> None:
    """Send `state` as sd_notify(3) does."""
    if path := os.environ.get("NOTIFY_SOCKET"):
        with suppress(OSError), socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as notify_socket:
            notify_socket.sendto(state.encode(), socket.MSG_DONTWAIT, "\0" + path[1:] if path[0] == "@" else path)
