"""The client socket. An agent has one for the simulator and one for the coordinator."""

import logging
import time
from typing import Generic, TypeVar

import zmq

from tieline_wire.common.address import Address
from tieline_wire.common.errors import UserError
from tieline_wire.protocol.messages import (
    Activation,
    Hello,
    Message,
    Observation,
    Reason,
    Refusal,
    RefusedError,
    Welcome,
    decode_message,
    encode_message,
)
from tieline_wire.service.lifecycle import Service
from tieline_wire.transport.keys import Key, require_key
from tieline_wire.transport.resolver import Resolver
from tieline_wire.transport.sockets import HEARTBEAT_SECONDS, NO_WAIT, PEER_TIMEOUT_SECONDS, open_socket, receive_frame

log = logging.getLogger(__name__)
MessageType = TypeVar("MessageType", Observation, Activation)
_RETRY_SECONDS = 0.15


class DealerClient(Generic[MessageType]):
    def __init__(
        self, service: Service, peer: str, address: Address, key: Key | None, message_type: type[MessageType]
    ) -> None:
        require_key(key, f"--{peer}", address)
        self._service, self._peer, self._address, self._key = service, peer, address, key
        self._message_type: type[MessageType] = message_type
        self.bundles: tuple[str, ...] = ()  # the peer's; empty while it is down
        self.requests_proposals = False
        self.next_heartbeat_at = 0.0
        self.refusal_reason: Reason | None = None  # set while the peer refuses this agent
        self._last_received_at = self._connected_at = 0.0
        self._resolver = Resolver(address)
        self._resolver.start_lookup()
        self._connect()
        service.on_exit(lambda: self.socket.close())
        service.metrics.register_peer(peer, self._is_alive)

    def send_heartbeat(self, hello: Hello, now: float) -> None:
        if self.send(hello):
            self._connected_at = now
            self.next_heartbeat_at = now + HEARTBEAT_SECONDS
            return
        self.next_heartbeat_at = now + _RETRY_SECONDS
        is_timed_out = now - self._connected_at > PEER_TIMEOUT_SECONDS
        if is_timed_out:
            error = self._resolver.error
            cause = f"its name does not resolve ({error})" if error else "is it running, with a key from the same set?"
            self._service.warn_rate_limited(
                f"reach {self._peer}", f"cannot reach the {self._peer} at {self._address}: {cause}"
            )
            self._resolver.start_lookup()
        if is_timed_out or self._resolver.resolved != self._endpoint:
            self.socket.close()  # ZeroMQ does not reconnect after a failed handshake or an oversized message
            self._connect()

    def skip_heartbeat(self, now: float) -> None:
        """Send nothing, so that the peer lets this connection time out."""
        self.bundles, self.next_heartbeat_at = (), now + HEARTBEAT_SECONDS

    def send(self, message: Message) -> bool:
        try:
            self.socket.send(encode_message(message), NO_WAIT)
        except zmq.Again:
            self.mark_down("is disconnected")
            return False
        return True

    def receive(self) -> MessageType | None:
        """Read one pending message. Returns None for a `Welcome` or a `Refusal`, which are handled here."""
        message = decode_message(receive_frame(self.socket).bytes)
        self._last_received_at = time.monotonic()
        if isinstance(message, self._message_type):
            return message
        if isinstance(message, Welcome):
            if not self.bundles:
                log.info("joined the %s at %s", self._peer, self._address)
            self.bundles, self.requests_proposals = message.bundles, message.shield
            self.refusal_reason = None
        elif isinstance(message, Refusal):
            self.bundles, self.refusal_reason = (), message.reason
            self._service.warn_rate_limited(
                f"refusal {self._peer}", f"the {self._peer} refuses this agent: {message.detail!r}"
            )
        else:
            raise RefusedError("malformed", f"a message of type {type(message).__name__} from the {self._peer}")
        return None

    def mark_down(self, cause: str) -> None:
        """Mark the peer as down until it answers a heartbeat."""
        if self.bundles:
            self.bundles, self.next_heartbeat_at = (), 0.0
            self._service.warn_rate_limited(f"lost {self._peer}", f"the {self._peer} {cause}")

    def _is_alive(self) -> bool:
        return bool(self.bundles) and time.monotonic() - self._last_received_at < PEER_TIMEOUT_SECONDS

    def _connect(self) -> None:
        self.socket = open_socket(zmq.Context.instance(), zmq.DEALER, self._address, self._key)
        self.socket.immediate = True  # queue nothing while disconnected: it would be stale on arrival
        self.socket.connect_timeout = 1000
        if self._key:
            self.socket.curve_serverkey = self._key.peers[self._peer].encode()
        self._endpoint = self._resolver.resolved
        try:
            if self._endpoint:
                self.socket.connect(f"tcp://{self._endpoint}")
        except zmq.ZMQError as error:
            raise UserError(f"--{self._peer} {self._address}: cannot connect there: {error.strerror}") from None
        self._connected_at = time.monotonic()
