"""The latency baseline: a live step's four network hops on bare ZeroMQ over CURVE."""

import multiprocessing
import time

import numpy as np
import zmq

STEPS = 1500
OBSERVATION, REPLY = bytes(700), bytes(80)
SOLVING_SECONDS = 0.004  # the simulator is busy between steps


def bind_router(secret: bytes) -> tuple[zmq.Socket, int]:
    socket = zmq.Context().socket(zmq.ROUTER)
    socket.curve_secretkey, socket.curve_server = secret, True
    return socket, socket.bind_to_random_port("tcp://127.0.0.1")


def gather(socket: zmq.Socket, count: int) -> list[bytes]:
    return [(socket.recv(), socket.recv())[0] for _ in range(count)]


def scatter(socket: zmq.Socket, routing_ids: list[bytes], content: bytes) -> None:
    for routing_id in routing_ids:
        socket.send(routing_id, zmq.SNDMORE)
        socket.send(content)


def run_coordinator(secret: bytes, agents: int, ports) -> None:
    socket, port = bind_router(secret)
    ports.put(port)
    while True:
        scatter(socket, gather(socket, agents), REPLY)


def run_agent(public: bytes, ports: tuple[int, int]) -> None:
    context = zmq.Context()
    simulator, coordinator = sockets = [context.socket(zmq.DEALER) for _ in ports]
    for socket, port in zip(sockets, ports, strict=True):
        socket.curve_publickey, socket.curve_secretkey = zmq.curve_keypair()
        socket.curve_serverkey = public
        socket.connect(f"tcp://127.0.0.1:{port}")
    simulator.send(REPLY)
    while True:
        coordinator.send(simulator.recv())
        simulator.send(coordinator.recv())


def measure_baseline_ms(agents: int) -> tuple[float, float]:
    """Return the median and the 99th percentile of the step latency."""
    spawn, (public, secret), seconds = multiprocessing.get_context("spawn"), zmq.curve_keypair(), []
    (socket, port), ports = bind_router(secret), spawn.SimpleQueue()
    processes = [spawn.Process(target=run_coordinator, args=(secret, agents, ports), daemon=True)]
    processes[0].start()
    server_ports = port, ports.get()
    for _ in range(agents):
        processes.append(spawn.Process(target=run_agent, args=(public, server_ports), daemon=True))
        processes[-1].start()
    routing_ids, memory = gather(socket, agents), np.zeros(1 << 18)
    for _ in range(STEPS):
        busy_until = time.perf_counter() + SOLVING_SECONDS
        while time.perf_counter() < busy_until:
            memory += 1
        started_at = time.perf_counter()
        scatter(socket, routing_ids, OBSERVATION)
        gather(socket, agents)
        seconds.append(time.perf_counter() - started_at)
    for process in processes:
        process.kill()
    socket.close(linger=0)
    return tuple(1000 * np.percentile(seconds[10:], [50, 99]))
