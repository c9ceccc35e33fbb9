"""The server socket of the simulator and of the coordinator. It tracks which agents are connected."""

import logging
import math
import time
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Generic, TypeVar

import zmq
from zmq.auth.thread import ThreadAuthenticator

from tieline_wire.common.address import Address
from tieline_wire.protocol.messages import (
    Action,
    Hello,
    Message,
    Refusal,
    RefusedError,
    Report,
    Welcome,
    decode_message,
    encode_message,
)
from tieline_wire.service.bundle_registry import BundleRegistry
from tieline_wire.service.lifecycle import Service
from tieline_wire.transport.keys import Key, get_agent_role, require_key
from tieline_wire.transport.sockets import (
    MORE_NO_WAIT,
    NO_WAIT,
    PEER_TIMEOUT_SECONDS,
    open_socket,
    poll_readable,
    receive_frame,
)

log = logging.getLogger(__name__)
MessageType = TypeVar("MessageType", Report, Action)
_TICK_SECONDS = 0.2


@dataclass
class Peer:
    """An agent's connection state."""

    public_key: str | None
    is_up: bool = False  # from any message until a missed deadline or a failed send
    # From a missed deadline until a step message or a new connection. A heartbeat does not clear it: an agent that
    # cannot reach the simulator, or refuses its observations, still sends heartbeats.
    is_overdue: bool = False
    routing_id: bytes = b""
    last_received_at: float = -math.inf
    bundles: tuple[str, ...] = ()
    coordinator_bundles: tuple[str, ...] = ()

    def is_reachable_for(self, bundle: str) -> bool:
        """Whether the agent can be sent a step of `bundle`."""
        return self.is_up and bundle in self.bundles

    def is_ready_for(self, bundle: str) -> bool:
        """Whether a step of `bundle` waits for the agent."""
        return self.is_reachable_for(bundle) and not self.is_overdue

    def has_recent_message(self) -> bool:
        return time.monotonic() - self.last_received_at < PEER_TIMEOUT_SECONDS

    def is_alive(self) -> bool:
        return self.is_up and not self.is_overdue and self.has_recent_message()


class _CredentialsProvider:
    """Tells pyzmq's authenticator which public keys to accept."""

    def __init__(self, key: Key) -> None:
        self._public_keys = {public.encode() for public in key.peers.values()}

    def callback(self, _domain: str, public_key: bytes) -> bool:
        return public_key in self._public_keys


class RouterServer(Generic[MessageType]):
    def __init__(
        self,
        service: Service,
        registry: BundleRegistry,
        address: Address,
        key: Key | None,
        message_type: type[MessageType],
    ) -> None:
        require_key(key, "--listen", address)
        self._service, self._registry = service, registry
        self._message_type: type[MessageType] = message_type
        self._next_tick_at = 0.0
        self.requests_proposals = False
        self.peers = {
            name: Peer(key.peers[get_agent_role(name)] if key else None) for name in registry.manifest.region_names
        }
        for name, peer in self.peers.items():
            service.metrics.register_peer(name, peer.is_alive)

        context = zmq.Context()
        service.on_exit(partial(context.destroy, linger=0))
        self._socket = open_socket(context, zmq.ROUTER, address, key)
        self._socket.router_mandatory = True
        self._socket.router_handover = True
        if key:
            authenticator = ThreadAuthenticator(context)
            authenticator.configure_curve_callback(credentials_provider=_CredentialsProvider(key))
            authenticator.start()
            service.on_exit(authenticator.stop)
            self._socket.curve_server = True
        self._failed_handshakes = self._socket.get_monitor_socket(
            zmq.EVENT_HANDSHAKE_FAILED_AUTH | zmq.EVENT_HANDSHAKE_FAILED_PROTOCOL
        )
        service.on_exit(self._socket.disable_monitor)
        try:
            self._socket.bind(f"tcp://{address}")
        except zmq.ZMQError as error:
            raise address.build_listen_error("--listen", error.errno) from None
        self.address = Address.parse(self._socket.get_string(zmq.LAST_ENDPOINT))

    def serve(self, until: float, handle: Callable[[MessageType], None], is_done: Callable[[], bool] = bool) -> None:
        """Answer heartbeats and pass other messages to `handle`, until `is_done()` or the monotonic time `until`.

        `handle` may raise `RefusedError`. A bounded number of queued messages is still read after `until`, because the
        delay may be in this process.
        """
        late_message_budget = 4 * len(self.peers)
        while late_message_budget and not is_done():
            now = time.monotonic()
            if now >= self._next_tick_at:
                self._tick(now)
            if poll_readable([self._socket], min(until, self._next_tick_at) - now):
                self._receive(handle)
                late_message_budget -= now >= until
            elif now >= until:
                return

    def send(self, region: str, message: Message) -> bool:
        if self._send(self.peers[region].routing_id, message):
            return True
        self._mark_down(region, "is disconnected")
        return False

    def mark_overdue(self, region: str) -> None:
        """Stop waiting for the agent of `region`, which has missed a deadline, until it answers a step."""
        self.peers[region].is_overdue = True
        self._mark_down(region, "missed a deadline: steps go on without it until it answers one")

    def _mark_down(self, region: str, cause: str) -> None:
        if self.peers[region].is_up:
            self.peers[region].is_up = False
            self._service.warn_rate_limited(f"lost {region}", f"the agent of {region} {cause}")

    def _send(self, routing_id: bytes, message: Message) -> bool:
        try:
            self._socket.send(routing_id, MORE_NO_WAIT)
            self._socket.send(encode_message(message), NO_WAIT)
        except zmq.ZMQError:
            return False
        return True

    def _tick(self, now: float) -> None:
        self._next_tick_at = now + _TICK_SECONDS
        self._service.tick()
        while poll_readable([self._failed_handshakes], 0):
            self._failed_handshakes.recv_multipart()
            self._service.count_refusal(RefusedError("handshake", "a peer has no key, or one from another set"))

    def _receive(self, handle: Callable[[MessageType], None]) -> None:
        routing_id = self._socket.recv()
        try:
            message = self._validate_message(routing_id, receive_frame(self._socket))
            if isinstance(message, Hello):
                self._send_welcome(self.peers[message.region])
            else:
                handle(message)
        except RefusedError as error:
            self._service.count_refusal(error)
            if error.reason in ("bundle", "identity", "version"):
                self._send(routing_id, Refusal(error.reason, str(error)))

    def _send_welcome(self, peer: Peer) -> bool:
        # Only bundles that both have: no swap may start before the coordinator knows who has the new one.
        common_bundles = tuple(bundle for bundle in self._registry.identities if bundle in peer.bundles)
        return self._send(peer.routing_id, Welcome(common_bundles, self.requests_proposals))

    def _validate_message(self, routing_id: bytes, frame: zmq.Frame) -> Hello | MessageType:
        message = decode_message(frame.bytes)
        if not isinstance(message, (Hello, self._message_type)):
            raise RefusedError("malformed", f"unexpected message type {type(message).__name__}")
        peer = self.peers.get(message.region)
        if peer is None:
            raise RefusedError("identity", f"there is no region {message.region!r}")
        if peer.public_key and frame.get("User-Id") != peer.public_key:
            raise RefusedError("identity", f"a message for {message.region} was sent with another region's key")
        bundles = message.bundles if isinstance(message, Hello) else (message.bundle,)
        if self._registry.in_use not in bundles and not any(bundle in self._registry for bundle in bundles):
            raise RefusedError("bundle", f"{message.region} has bundle {list(bundles)}, not {self._registry.in_use}")

        is_new_connection = routing_id != peer.routing_id
        # The send fails if the old connection has closed, so a restarted agent takes over at once.
        if is_new_connection and peer.has_recent_message() and self._send_welcome(peer):
            host = frame.get("Peer-Address")
            raise RefusedError("identity", f"{message.region} already has an agent; a second one runs on {host}")

        is_step_message = not isinstance(message, Hello)
        if isinstance(message, Hello):
            peer.bundles, peer.coordinator_bundles = bundles, message.coordinator_bundles
        elif is_new_connection:
            peer.bundles = bundles
        if is_new_connection or (is_step_message if peer.is_overdue else not peer.is_up):
            log.info("the agent of %s has joined", message.region)
            peer.is_overdue = False
        peer.is_up, peer.routing_id, peer.last_received_at = True, routing_id, time.monotonic()
        return message
