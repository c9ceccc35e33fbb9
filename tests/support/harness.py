"""Helpers that start and query real daemons, and scripted peers written from docs/protocol.md alone."""

import subprocess
import time
from urllib.request import ProxyHandler, build_opener

import msgpack
import numpy as np
import zmq
from prometheus_client.parser import text_string_to_metric_families

from tieline_sim.live.processes import ChildProcess, build_command_line

ANY_PORT = "127.0.0.1:0"
TIMEOUT_SECONDS = 30


def wait_until(condition, timeout_seconds=TIMEOUT_SECONDS):
    deadline = time.monotonic() + timeout_seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, "timed out waiting for the condition"
        time.sleep(0.05)
    return result


def fetch_page(address, path):
    with build_opener(ProxyHandler({})).open(f"http://{address}{path}", timeout=TIMEOUT_SECONDS) as response:
        return response.read().decode()


def get_samples(daemon, name, **labels):
    families = text_string_to_metric_families(fetch_page(daemon.http, "/metrics"))
    samples = [sample for family in families for sample in family.samples if sample.name == name]
    return [sample for sample in samples if labels.items() <= sample.labels.items()]


def get_metric(daemon, name, **labels):
    """The sum of the samples of tieline_NAME that have these labels."""
    samples = get_samples(daemon, f"tieline_{name}", **labels)
    assert samples, f"no sample of {name} with {labels}"
    return sum(sample.value for sample in samples)


def assert_refuses(daemon, reason, send):
    before = get_metric(daemon, "refused_messages_total", reason=reason)
    send()
    wait_until(lambda: get_metric(daemon, "refused_messages_total", reason=reason) > before)
    assert daemon.process.poll() is None


def start_daemon(stack, program, *arguments, **options):
    daemon = ChildProcess(program, build_command_line(program, *arguments, http=ANY_PORT, **options))
    stack.callback(daemon.kill)
    return daemon.wait_until_ready()


def run_program(program, *arguments, **options):
    return subprocess.run(
        build_command_line(program, *arguments, **options), capture_output=True, text=True, timeout=300
    )


def pack_values(values):
    return np.asarray(values, "<f4").tobytes()


def build_uncongested_observation(region, loading=0.1):
    """An observation of the region with every line at this loading."""
    values = np.zeros(region.observation_size, np.float32)
    values[region.slices["loading"]] = loading
    return values


def get_step_key(message):
    return {key: message[key] for key in ("region", "bundle", "episode", "step")}


class _ScriptedPeer:
    def __init__(self, stack, socket_type):
        self.socket = stack.enter_context(zmq.Context.instance().socket(socket_type))
        self.socket.linger = 0
        self.socket.rcvtimeo = self.socket.sndtimeo = 1000 * TIMEOUT_SECONDS

    def send(self, message_type, version=1, **fields):
        self.send_frames(msgpack.packb([version, {"type": message_type, **fields}]))

    def receive_expected(self, message_type):
        """Return the next message other than a heartbeat, and assert that it has `message_type`."""
        deadline = time.monotonic() + TIMEOUT_SECONDS
        while (message := self.receive())["type"] != message_type:
            assert message["type"] in ("hello", "welcome", "refusal") and time.monotonic() < deadline, message
        return message


class ScriptedAgent(_ScriptedPeer):
    def __init__(self, stack, address, secret_key=None, server_key=None):
        super().__init__(stack, zmq.DEALER)
        if secret_key:
            self.socket.curve_secretkey = secret_key.encode()
            self.socket.curve_publickey = zmq.curve_public(secret_key.encode())
            self.socket.curve_serverkey = server_key.encode()
        self.socket.connect(f"tcp://{address}")

    def send_frames(self, *frames):
        self.socket.send_multipart(frames)

    def receive(self):
        version, message = msgpack.unpackb(self.socket.recv())
        assert version == 1
        return message

    def send_hello(self, region, bundle, **fields):
        self.send("hello", region=region, bundles=[bundle], coordinator_bundles=[bundle], **fields)


class ScriptedServer(_ScriptedPeer):
    """A simulator or a coordinator, for one agent."""

    def __init__(self, stack, secret_key=None):
        super().__init__(stack, zmq.ROUTER)
        if secret_key:
            self.socket.curve_secretkey, self.socket.curve_server = secret_key.encode(), True
        self.address = f"127.0.0.1:{self.socket.bind_to_random_port('tcp://127.0.0.1')}"

    def send_frames(self, *frames):
        self.socket.send_multipart([self.routing_id, *frames])

    def receive(self):
        self.routing_id, data = self.socket.recv_multipart()
        return msgpack.unpackb(data)[1]
