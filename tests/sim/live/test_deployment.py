"""Deployed host directories, started by the units' command lines: monitoring, fault injection and hot swaps."""

import json
import os
import re
import shutil
import signal
import socket
import stat
import subprocess
import sys
from itertools import pairwise
from pathlib import Path
from urllib.error import URLError
from urllib.parse import urlencode

import pytest
from click.testing import CliRunner
from playwright.sync_api import expect, sync_playwright

from tests.support.emulated_unit import EmulatedUnit
from tests.support.fixtures import make_bundle
from tests.support.harness import TIMEOUT_SECONDS, fetch_page, get_metric, run_program, wait_until
from tieline_sim.cli import main as sim
from tieline_sim.scenarios.loading import load_scenarios
from tieline_wire.bundle.manifest import read_manifest
from tieline_wire.service.recording import find_recordings, read_recording

ROOT = Path(__file__).parents[3]
AGENTS = ["agent-r0", "agent-r1", "agent-r2"]
ROLES = [*AGENTS, "coordinator", "simulator"]
MARKUP = "<img src=x onerror=alert(1)>"


def require_program(program):
    return pytest.mark.skipif(not shutil.which(program), reason=f"{program} is not installed")


def find_free_addresses(count):
    sockets = [socket.create_server(("127.0.0.1", 0)) for _ in range(count)]
    addresses = [f"127.0.0.1:{item.getsockname()[1]}" for item in sockets]
    for item in sockets:
        item.close()
    return addresses


def run_deploy(bundle, out, *arguments):
    result = CliRunner().invoke(sim, ["deploy", str(bundle), "--out", str(out), *map(str, arguments)])
    assert result.exit_code == 0, result.output
    return out


@pytest.fixture(scope="module")
def work_directory(tmp_path_factory):
    return tmp_path_factory.mktemp("deployment")


@pytest.fixture(scope="module")
def units(module_stack, untrained_bundle, work_directory, bus14):
    if not shutil.which("systemd-analyze"):
        pytest.skip("systemd-analyze, which expands the units' seccomp filters, is not installed")
    simulator, coordinator, *http_addresses = find_free_addresses(7)
    addresses = "--simulator", simulator, "--coordinator", coordinator
    previous_umask = os.umask(0o027)
    try:
        hosts = run_deploy(untrained_bundle, work_directory / "hosts", "--shield", *addresses)
    finally:
        os.umask(previous_umask)
    scenario = shutil.copytree(load_scenarios(bus14, None, 1)[0].source, work_directory / MARKUP)
    settings = {
        "INTERVAL": 0.05,
        "DEADLINE": 3,
        "MAX_STEPS": 150,
        "SCENARIOS": scenario,
        "RECORD": work_directory / "recordings",
    }
    overrides = {f"TIELINE_{name}": str(value) for name, value in settings.items()}
    units = {
        role: EmulatedUnit(module_stack, role, hosts, http, **overrides)
        for role, http in zip(ROLES, http_addresses, strict=True)
    }
    for unit in units.values():  # the agents first: the order must not matter
        unit.start()
    wait_for_modes(units, coordinated=AGENTS)
    return units


def wait_for_modes(units, coordinated=(), local=()):
    def has_expected_modes():
        state = json.loads(fetch_page(units["simulator"].http, "/state.json"))
        expected = ["active" if role in coordinated else "local" if role in local else "missing" for role in AGENTS]
        return state and [mode.removeprefix("in") for mode in state["modes"]] == expected

    wait_until(has_expected_modes)


def wait_for_steps(units, count):
    target = get_metric(units["simulator"], "steps_total") + count
    wait_until(lambda: get_metric(units["simulator"], "steps_total") >= target)


def test_host_directory_contains_only_its_roles_files(messaging_bundle, tmp_path):
    assert CliRunner().invoke(sim, ["keys", str(messaging_bundle), "--out", str(tmp_path / "keys")]).exit_code == 0
    hosts = run_deploy(
        messaging_bundle, tmp_path / "hosts", "--keys", tmp_path / "keys", "--simulator", "grid.example:5750"
    )
    expected_files = {"simulator": "case/case.npz", "coordinator": "coordinator.onnx"} | {
        role: f"{role[6:]}.onnx" for role in AGENTS
    }
    secrets = {role: json.loads((tmp_path / "keys" / f"{role}.json").read_text())["secret"] for role in ROLES}
    for role, model_file in expected_files.items():
        files = {str(path.relative_to(hosts / role)): path for path in (hosts / role).rglob("*") if path.is_file()}
        assert files.keys() == {"key.json", "settings.env", "bundle/manifest.json", f"bundle/{model_file}"}
        content = b"".join(path.read_bytes() for path in files.values())
        assert [owner for owner, secret in secrets.items() if secret.encode() in content] == [role]
        assert files["key.json"].stat().st_mode & 0o777 == 0o600
    assert "TIELINE_LISTEN=0.0.0.0:5750" in (hosts / "simulator" / "settings.env").read_text()
    assert "already exists" in CliRunner().invoke(sim, ["deploy", str(messaging_bundle), "--out", str(hosts)]).stderr


@require_program("systemd-analyze")
def test_units_pass_systemd_verify_and_security():
    paths = sorted((ROOT / "systemd").iterdir())
    verified = subprocess.run(["systemd-analyze", "verify", *paths], capture_output=True, text=True)
    assert (verified.returncode, verified.stdout + verified.stderr) == (0, "")
    for path in (ROOT / "systemd").glob("*.service"):
        subprocess.run(["systemd-analyze", "security", "--offline=true", "--threshold=20", path], check=True)


def test_units_use_only_specifiers_of_systemd_249():
    text = "".join(path.read_text() for path in (ROOT / "systemd").iterdir())
    assert set(re.findall("%.", text)) == {"%i", "%C"}


def test_seccomp_filter_of_each_unit_is_in_force(units):
    for unit in units.values():
        assert "Seccomp:\t2" in Path(f"/proc/{unit.process.pid}/status").read_text()
        command = [sys.executable, "-c", "import os; os.nice(1)"]  # in @resources, and otherwise open to any user
        completed = subprocess.run(command, capture_output=True, text=True, preexec_fn=unit.apply_restrictions)
        assert "PermissionError" in completed.stderr


def test_bundle_written_under_umask_027_is_readable_by_the_service_user(units):
    for unit in units.values():
        assert unit.directory.stat().st_mode & stat.S_IXOTH
        for path in (unit.directory / "bundle").glob("**/*"):
            assert path.stat().st_mode & 0o007 == (0o005 if path.is_dir() else 0o004)
        assert (unit.directory / "key.json").stat().st_mode & 0o777 == 0o600


def test_services_notify_the_watchdog_and_log_in_journal_format(units):
    for unit in units.values():
        unit.wait_for_notification(b"WATCHDOG=1")
        assert re.fullmatch(r"(<[346]>.+\n)+", unit.log.read_text())


@require_program("promtool")
def test_promtool_accepts_the_metrics_and_the_alerts(units):
    for unit in (units["simulator"], units["coordinator"], units["agent-r0"]):
        subprocess.run(["promtool", "check", "metrics"], input=fetch_page(unit.http, "/metrics"), text=True, check=True)
    subprocess.run(["promtool", "test", "rules", ROOT / "monitoring" / "alerts.test.yml"], check=True)


def test_docs_and_alerts_match_the_exported_metrics(units):
    exported_names = {
        name
        for unit in units.values()
        for name in re.findall(r"# TYPE (tieline_\w+)", fetch_page(unit.http, "/metrics"))
    }
    assert set(re.findall(r"`(tieline_\w+)", (ROOT / "docs" / "monitoring.md").read_text())) == exported_names
    assert (
        set(re.findall(r"(tieline_\w+?)(?:_bucket)?\b", (ROOT / "monitoring" / "alerts.yml").read_text()))
        <= exported_names
    )


@require_program("prometheus")
def test_every_dashboard_query_finds_data_in_a_real_prometheus(units, work_directory, stack):
    config = (ROOT / "monitoring" / "prometheus.yml").read_text().replace(" 5s", " 250ms")
    for role, port in zip(ROLES, (9760, 9761, 9762, 9751, 9750), strict=True):
        config = config.replace(f'"127.0.0.1:{port}"', f'"{units[role].http}"')
    (work_directory / "prometheus.yml").write_text(config)
    shutil.copy(ROOT / "monitoring" / "alerts.yml", work_directory)
    (address,) = find_free_addresses(1)
    prometheus = subprocess.Popen(
        ["prometheus", "--config.file=prometheus.yml", "--storage.tsdb.path=tsdb", f"--web.listen-address={address}"],
        cwd=work_directory,
    )
    stack.enter_context(prometheus)
    stack.callback(prometheus.kill)

    def query_values(query):
        query = query.replace("$__rate_interval", "1m").replace("$__range", "1h")
        try:
            response = json.loads(fetch_page(address, "/api/v1/query?" + urlencode({"query": query})))
        except URLError:
            return []
        return [item["value"][1] for item in response["data"]["result"] if item["value"][1] != "NaN"]

    wait_until(lambda: query_values("sum(up)") == ["5"])
    panels = json.loads((ROOT / "monitoring" / "dashboard.json").read_text())["panels"]
    queries = [target["expr"] for panel in panels for target in panel["targets"]]
    assert len(queries) >= len(panels) > 0
    for query in queries:
        wait_until(lambda query=query: query_values(query))
    (group, other) = json.loads(fetch_page(address, "/api/v1/rules"))["data"]["groups"]
    assert {rule["health"] for rule in group["rules"] + other["rules"]} == {"ok"}


@require_program("chromium")
def test_the_live_page_in_a_browser(units):
    address = f"http://{units['simulator'].http}/"
    with sync_playwright() as playwright:
        flags = ["--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1", "--no-proxy-server"]
        page = playwright.chromium.launch(executable_path=shutil.which("chromium"), args=flags).new_page()
        expect.set_options(timeout=1000 * TIMEOUT_SECONDS)
        requests, errors = [], []
        page.on("request", lambda request: requests.append(request.url))
        page.on("pageerror", lambda error: errors.append(error))
        page.on("console", lambda message: errors.append(message.text))
        page.goto(address)

        expect(page.locator("#status")).to_have_text("live")
        expect(page.locator("#scenario")).to_have_text(MARKUP)
        expect(page.locator(".substation")).to_have_count(14)
        expect(page.locator("#regions li")).to_have_text([re.compile(f"r{n}(active|standing by)") for n in range(3)])
        expect(page.locator("#events .action").first).to_have_text(re.compile(r"substation \d+: .*busbar"))
        expect(page.locator("#step")).not_to_have_text(page.locator("#step").inner_text())
        expect(page.locator("#chart polyline")).to_have_attribute("points", re.compile(r"\S+ \S+"))
        expect(page.locator("#voltage")).to_have_text(re.compile(r"[01]\.\d{3} pu at \d+"))
        assert page.locator("img").count() == 0

        # Serve a fixed state, to compare the drawing with.
        state = json.loads(fetch_page(units["simulator"].http, "/state.json"))
        state |= {"loading": [1.2, 0.95, 0.75, 0] + [0.3] * 16, "closed": [True] * 3 + [False] + [True] * 16}
        state |= {"split": [5], "modes": ["active", "local", "missing"], "line_busbar": [[0, 1]] + [[0, 0]] * 19}
        state |= {"voltage": [[1.0, 1.0]] * 5 + [[1.02, 0.871]] + [[1.0, 1.0]] * 8, "out_of_band": [5]}
        page.route("**/state.json", lambda route: route.fulfill(json=state))
        expect(page.locator("#grid .line")).to_have_class(
            [f"line {band}" for band in ["over", "high", "medium", "open"] + ["low"] * 16]
        )
        colours = page.locator("#grid .line path").evaluate_all("all => all.map(each => getComputedStyle(each).stroke)")
        assert len(set(colours)) == 5
        expect(page.locator(".substation.split text")).to_have_text(["5", "1.020 / 0.871 pu"])
        expect(page.locator(".substation .halo:visible")).to_have_count(1)
        expect(page.locator(".substation.split .halo")).to_be_visible()
        expect(page.locator("#voltage")).to_have_text("0.871 pu at 5")
        expect(page.locator("#grid .line circle[visibility=visible]")).to_have_count(1)
        expect(page.locator("#regions span")).to_have_text(["active", "local rule", "no answer"])
        assert errors == [] and all(url.startswith(address) for url in requests)

        page.route("**/state.json", lambda route: route.abort())
        expect(page.locator("#status")).to_contain_text("stopped")


def test_a_swap_loses_no_step_and_mixes_no_bundles(units, work_directory, bus14, untrained_bundle):
    simulator, manifest = units["simulator"], read_manifest(untrained_bundle)
    new = run_deploy(make_bundle(work_directory / "new", bus14, seed=1), work_directory / "new-hosts", "--shield")
    identity = read_manifest(work_directory / "new").identity
    wait_for_modes(units, coordinated=AGENTS)
    (recording,) = find_recordings(work_directory / "recordings", "simulator")
    first = len(list(read_recording(recording)))

    for role, unit in units.items():
        shutil.copytree(new / role / "bundle", unit.directory / "bundle", dirs_exist_ok=True)
    corrupt_unit = units["agent-r1"]
    (corrupt_unit.directory / "bundle" / "r1.onnx").write_bytes(b"half a model")
    for unit in units.values():
        unit.reload()
    wait_until(
        lambda: (
            get_metric(corrupt_unit, "bundle_load_failures_total") == 1
            and simulator.get_bundles("staged") == [identity]
        )
    )
    wait_for_steps(units, 25)
    assert {item for unit in units.values() for item in unit.get_bundles("in_use")} == {manifest.identity}
    assert "checksum" in corrupt_unit.log.read_text()

    shutil.copy(work_directory / "new" / "r1.onnx", corrupt_unit.directory / "bundle")
    corrupt_unit.reload()
    wait_until(lambda: all(unit.get_bundles("in_use") == [identity] for unit in units.values()))
    wait_for_steps(units, 3)
    steps = [entry.decided for entry in read_recording(recording)][first:]
    assert all(len(actions) == 3 and "local" not in [item.mode for item in actions] for actions in steps)
    assert all(now[0].step in (0, before[0].step + 1) for before, now in pairwise(steps))
    bundles = [{item.bundle for item in actions} for actions in steps]
    swap = bundles.index({identity})
    assert swap and bundles == [{manifest.identity}] * swap + [{identity}] * (len(steps) - swap)


def test_system_recovers_from_sigkill_and_sigstop_of_any_process(units):
    coordinator, agent, simulator = units["coordinator"], units["agent-r1"], units["simulator"]
    coordinator.process.kill()
    wait_for_modes(units, local=AGENTS)
    agent.process.kill()
    wait_for_modes(units, local=["agent-r0", "agent-r2"])
    coordinator.start()
    wait_for_modes(units, coordinated=["agent-r0", "agent-r2"])
    agent.start()
    wait_for_modes(units, coordinated=AGENTS)

    coordinator.process.send_signal(signal.SIGSTOP)
    wait_for_modes(units, local=AGENTS)
    coordinator.process.send_signal(signal.SIGCONT)
    wait_for_modes(units, coordinated=AGENTS)

    simulator.process.kill()
    simulator.start()
    wait_for_modes(units, coordinated=AGENTS)


def test_second_agent_for_a_region_is_refused_until_the_first_exits(units, work_directory, stack):
    first, simulator = units["agent-r0"], units["simulator"]
    hosts = work_directory / "second" / "hosts"
    shutil.copytree(first.directory, hosts / first.role)
    second = EmulatedUnit(stack, first.role, hosts, *find_free_addresses(1))
    missed_count = get_metric(simulator, "missed_deadlines_total", peer="r0")
    second.start()
    wait_until(lambda: get_metric(simulator, "refused_messages_total", reason="identity") >= 3)
    assert get_metric(second, "decisions_total") == 0
    assert get_metric(simulator, "missed_deadlines_total", peer="r0") == missed_count
    assert all("r0 already has an agent" in unit.log.read_text() for unit in (simulator, second))

    first.process.kill()
    wait_until(lambda: get_metric(second, "decisions_total", mode="inactive"))
    second.process.kill()
    first.start()
    wait_for_modes(units, coordinated=AGENTS)


def test_services_stop_cleanly_and_their_recordings_replay(units, work_directory, untrained_bundle):
    for unit in units.values():
        unit.process.terminate()
    for unit in units.values():
        assert unit.process.wait(TIMEOUT_SECONDS) == 0
        assert "Traceback" not in unit.log.read_text()
    finished = run_program(
        "sim",
        "replay",
        work_directory / "new" if (work_directory / "new").exists() else untrained_bundle,
        work_directory / "recordings",
    )
    assert finished.returncode == 0, finished.stdout + finished.stderr
