"""The bundles loaded in a process: the one in use, and those staged on SIGHUP for a hot swap."""

import logging
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path
from typing import Generic, TypeVar

from tieline_wire.bundle.manifest import Manifest, read_manifest
from tieline_wire.common.errors import UserError
from tieline_wire.protocol.messages import RefusedError
from tieline_wire.service.lifecycle import Service

log = logging.getLogger(__name__)
Loaded = TypeVar("Loaded")


class BundleRegistry(Generic[Loaded]):
    """Maps bundle identities to what `load(directory, manifest)` returns for them."""

    def __init__(
        self, service: Service, directory: Path, manifest: Manifest, load: Callable[[Path, Manifest], Loaded]
    ) -> None:
        self._service, self._directory, self._load = service, directory, load
        self.manifest = manifest  # of the first bundle; later ones must have the same case and regions
        self.in_use = self.newest = manifest.identity
        self._bundles = {manifest.identity: load(directory, manifest)}
        self._loader = ThreadPoolExecutor(1)  # off the main thread, so that loading delays no step
        self._pending_load: Future[tuple[str, Loaded]] | None = None
        service.on_tick.append(self._poll_reload)
        self._update_metrics()

    def __contains__(self, identity: str) -> bool:
        return identity in self._bundles

    def __getitem__(self, identity: str) -> Loaded:
        if identity not in self._bundles:
            raise RefusedError("bundle", f"bundle {identity!r}, but this process uses {self.in_use}")
        return self._bundles[identity]

    @property
    def identities(self) -> tuple[str, ...]:
        return tuple(self._bundles)

    def activate(self, identity: str) -> None:
        if identity != self.in_use and identity in self._bundles:
            log.info("swapped from bundle %s to %s", self.in_use, identity)
            self.in_use = identity
            self._update_metrics()

    def _poll_reload(self) -> None:
        if self._pending_load is None:
            if self._service.reload_requested:
                self._service.reload_requested = False
                self._pending_load = self._loader.submit(self._load_bundle)
        elif self._pending_load.done():
            finished_load, self._pending_load = self._pending_load, None
            if error := finished_load.exception():
                self._service.metrics.load_failures.inc()
                log.error("bundle %s stays in use: %s", self.in_use, error)
            else:
                self._stage_bundle(*finished_load.result())

    def _load_bundle(self) -> tuple[str, Loaded]:
        directory = self._directory.resolve()  # once: it may be a symbolic link that is being replaced
        manifest = read_manifest(directory)
        if manifest.fingerprint != self.manifest.fingerprint:
            raise UserError(f"{directory} was made for another case ({manifest.case}) than the one that is running")
        if _get_region_partition(manifest) != _get_region_partition(self.manifest):
            raise UserError(f"{directory} has other regions than the bundle that is running")
        return manifest.identity, self._load(directory, manifest)

    def _stage_bundle(self, identity: str, loaded: Loaded) -> None:
        # Retain the previously staged bundle too: the simulator may be swapping to it.
        self._bundles = {retained: self._bundles[retained] for retained in (self.in_use, self.newest)} | {
            identity: loaded
        }
        self.newest = identity
        log.info("loaded bundle %s%s", identity, "" if identity == self.in_use else ", staged for a swap")
        self._update_metrics()

    def _update_metrics(self) -> None:
        gauge = self._service.metrics.bundle
        gauge.clear()
        for identity, state in {self.newest: "staged", self.in_use: "in_use"}.items():
            gauge.labels(identity, self.manifest.case, state).set(1)


def _get_region_partition(manifest: Manifest) -> list[tuple[str, tuple[int, ...]]]:
    return [(region.name, region.substations) for region in manifest.regions]
