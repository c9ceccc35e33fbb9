"""The ZeroMQ settings and framing that both ends of a connection share."""

import math
import os

import zmq

from tieline_wire.common.address import Address
from tieline_wire.protocol.messages import MAX_BYTES, RefusedError
from tieline_wire.transport.keys import Key

HEARTBEAT_SECONDS = 0.5
PEER_TIMEOUT_SECONDS = 2.0  # a peer that sends nothing for this long is reported as down

# pyzmq's flags are enums, whose arithmetic costs as much as a send.
READABLE = int(zmq.POLLIN)
NO_WAIT = int(zmq.DONTWAIT)
MORE_NO_WAIT = int(zmq.DONTWAIT | zmq.SNDMORE)


def open_socket(context: zmq.Context, socket_type: int, address: Address, key: Key | None) -> zmq.Socket:
    socket = context.socket(socket_type)
    socket.linger = 0
    socket.ipv6 = address.is_ipv6
    socket.hwm = 64
    # A message of up to twice the limit is read and counted as refused; a larger one closes the connection.
    socket.maxmsgsize = 2 * MAX_BYTES
    # TCP timeouts detect an unreachable host, and do not disconnect a process that is only slow.
    socket.tcp_maxrt = int(1000 * PEER_TIMEOUT_SECONDS)
    socket.tcp_keepalive, socket.tcp_keepalive_idle, socket.tcp_keepalive_intvl = 1, 10, 1
    if key:
        socket.curve_secretkey = key.secret.encode()
        socket.curve_publickey = key.public
    return socket


def poll_readable(sockets: list[zmq.Socket], timeout_seconds: float) -> list[zmq.Socket]:
    """Return the readable `sockets`, waiting at most `timeout_seconds` for one."""
    events = zmq.zmq_poll([(socket, READABLE) for socket in sockets], max(0, math.ceil(1000 * timeout_seconds)))
    return [socket for socket, _ in events]


def yield_to_io_thread() -> None:
    """Yield the CPU after a send: on a busy host, ZeroMQ's I/O thread is waiting for this core."""
    os.sched_yield()


def receive_frame(socket: zmq.Socket) -> zmq.Frame:
    """Receive a single-frame message. A multipart message is drained and refused."""
    frame = socket.recv(copy=False)
    if frame.more:
        while socket.recv(copy=False).more:
            pass
        raise RefusedError("malformed", "a message of several frames")
    return frame
