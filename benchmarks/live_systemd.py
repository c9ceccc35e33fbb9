"""Deploy a bundle under a real systemd and umask 027, play steps, reload every service and restart an agent.

python -m benchmarks.live_systemd BUNDLE ROOT      (as root)

ROOT is a minimal system tree, from debootstrap for example, with systemd, and with Tieline's sim extra installed in
/opt/tieline. It boots on a temporary overlay, in namespaces and a cgroup of its own and with loopback as its only
network. Neither ROOT nor this machine's services and mounts are modified.
"""

import os
import re
import shutil
import subprocess
import tempfile
from contextlib import ExitStack
from pathlib import Path

import click

from tests.support.emulated_unit import UNIT_DIRECTORY
from tests.support.harness import wait_until
from tieline_wire.bundle.manifest import read_manifest

BOOT_SCRIPT = """
cd "$2"; mkdir upper work root
mount -t overlay overlay -o "lowerdir=$1,upperdir=upper,workdir=work" root
cp -r checkout root/srv/; cd root; chmod 755 .
mount -t proc proc proc; mount --bind -o ro proc/sys proc/sys
mount -t sysfs -o ro sysfs sys; mount -t cgroup2 cgroup2 sys/fs/cgroup
mount -t tmpfs -o mode=755 tmpfs dev
cp -a /dev/null /dev/zero /dev/full /dev/random /dev/urandom /dev/tty dev/
mkdir dev/pts; mount -t devpts -o newinstance devpts dev/pts; ln -s pts/ptmx dev/ptmx
pivot_root . mnt; umount -l /mnt; mount --make-rshared /
exec env -i container=other setpriv --bounding-set=-sys_module,-sys_time,-sys_boot,-sys_rawio /lib/systemd/systemd
"""
# The commands of docs/deployment.md, for every role on one host.
DEPLOY_SCRIPT = """
umask 027; cd /srv/checkout
/opt/tieline/bin/sim deploy bundle --out hosts --shield
mkdir -p /etc/tieline && cp -r hosts/* /etc/tieline/
install -m 644 systemd/* /etc/systemd/system/
systemctl enable --now tieline.target "$@"
"""
FETCH_SCRIPT = "from urllib.request import urlopen; print(urlopen('http://127.0.0.1:9750/{}').read().decode())"


class Container:
    def __init__(self, stack: ExitStack, root: Path, bundle: Path) -> None:
        directory = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        shutil.copytree(bundle, directory / "checkout" / "bundle")
        shutil.copytree(UNIT_DIRECTORY, directory / "checkout" / "systemd")
        hierarchy = subprocess.check_output(["findmnt", "-nfo", "TARGET", "-t", "cgroup2"], text=True).strip()
        cgroup = Path(hierarchy, f"tieline-{os.getpid()}")
        cgroup.mkdir()
        stack.callback(remove_cgroup, cgroup)
        namespaces = ["--mount", "--pid", "--net", "--uts", "--ipc", "--cgroup"]
        process = subprocess.Popen(
            ["unshare", *namespaces, "--kill-child", "sh", "-ec", BOOT_SCRIPT, "sh", root.absolute(), directory],
            stdin=subprocess.DEVNULL,
            start_new_session=True,
            preexec_fn=lambda: (cgroup / "cgroup.procs").write_text("0"),
        )
        stack.enter_context(process)
        stack.callback(process.kill)
        self._pid = wait_until(Path(f"/proc/{process.pid}/task/{process.pid}/children").read_text).strip()
        wait_until(lambda: Path(f"/proc/{self._pid}/comm").read_text() == "systemd\n")
        wait_until(Path(f"/proc/{self._pid}/root/run/systemd/private").exists)

    def run(self, *command: str) -> str:
        environment = {"PATH": "/usr/sbin:/usr/bin:/sbin:/bin"}
        return subprocess.check_output(["nsenter", "--all", "-t", self._pid, *command], text=True, env=environment)

    def fetch_page(self, path: str) -> str:
        return self.run("/opt/tieline/bin/python", "-c", FETCH_SCRIPT.format(path))

    def wait_for_coordinated_steps(self, region_count: int, step_count: int = 5) -> None:
        def get_step_count() -> float:
            return float(re.findall(r"\ntieline_steps_total (.*)", self.fetch_page("metrics"))[0])

        target = get_step_count() + step_count
        wait_until(lambda: get_step_count() >= target)
        wait_until(lambda: self.fetch_page("state.json").count('active"') == region_count)


def remove_cgroup(cgroup: Path) -> None:
    wait_until(lambda: "populated 0" in (cgroup / "cgroup.events").read_text())
    for directory, _, _ in os.walk(cgroup, topdown=False):
        os.rmdir(directory)


@click.command(help=__doc__)
@click.argument("bundle", type=click.Path(exists=True, path_type=Path))
@click.argument("root", type=click.Path(exists=True, path_type=Path))
def main(bundle: Path, root: Path) -> None:
    agents = [f"tieline-agent@{name}" for name in read_manifest(bundle).region_names]
    units = [*agents, "tieline-coordinator", "tieline-simulator"]
    with ExitStack() as stack:
        container = Container(stack, root, bundle)
        try:
            container.run("sh", "-ec", DEPLOY_SCRIPT, "sh", *units)
            container.wait_for_coordinated_steps(len(agents))
            container.run("sh", "-ec", "chmod -R o= /etc/tieline/*/bundle")  # as after copying a new bundle
            container.run("systemctl", "reload", *units)
            container.run("systemctl", "kill", "--kill-who=main", "--signal=KILL", agents[0])
            container.wait_for_coordinated_steps(len(agents), 15)  # longer than the watchdog's period
        finally:
            print(journal := container.run("journalctl", "--no-pager", "--no-hostname", "--unit=tieline*"))
        restart_counts = container.run("systemctl", "show", "--value", "--property=NRestarts", *units).split()
        if restart_counts != ["1"] + ["0"] * (len(units) - 1) or journal.count("loaded bundle") < len(units) - 1:
            raise SystemExit(f"FAILED: a reload is missing, or the restart counts {restart_counts} are unexpected")
        container.run("systemctl", "stop", "tieline.target")
        print(f"{container.run('systemctl', '--version').splitlines()[0]}: {len(units)} services passed")


if __name__ == "__main__":
    main()
