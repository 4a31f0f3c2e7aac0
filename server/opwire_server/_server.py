"""A server's life: bind, check the device, serve, drain."""

import asyncio
import contextlib
import logging
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from typing import Any

import grpc

from opwire import __version__
from opwire._wire.framing import MAX_MESSAGE_BYTES
from opwire_kernels.algorithms import DEFAULT_WORKSPACE_BUDGET
from opwire_kernels.devices.base import Device
from opwire_kernels.devices.selection import open_device
from opwire_kernels.engine import Engine
from opwire_kernels.errors import DeviceUnavailableError, PluginError
from opwire_kernels.plugins.definition import Plugin
from opwire_kernels.plugins.loading import load_plugins
from opwire_kernels.pooled import FileLimits
from opwire_kernels.selfcheck import withdraw_wrong_algorithms
from opwire_server._auth.access import Access
from opwire_server._config.limits import derive_limits
from opwire_server._config.settings import Settings
from opwire_server._config.values import Address
from opwire_server._errors import StartError
from opwire_server._frontend import ports
from opwire_server._frontend.admin import AdminService
from opwire_server._frontend.gate import SPARE_RPCS
from opwire_server._frontend.health import Health
from opwire_server._frontend.held import HeldStreams
from opwire_server._frontend.inference.service import InferenceService
from opwire_server._frontend.local_socket import LocalSocket
from opwire_server._frontend.reflection import add_reflection
from opwire_server._frontend.relay.port import RelayedPort
from opwire_server._frontend.rpc import Rpcs
from opwire_server._frontend.service import Service
from opwire_server._housekeeping import Housekeeping
from opwire_server._loop import LoopMonitor
from opwire_server._pipeline.pipeline import Pipeline
from opwire_server._scheduling.codec_pool import most_for_one_file
from opwire_server._telemetry.metrics import Metrics
from opwire_server._telemetry.traces import start_traces

# The time that a stopping server gives written replies to reach their clients.
_FLUSH_SECONDS = 5.0
_FAULT_GRACE_SECONDS = 1.0
_log = logging.getLogger("opwire.server")


class Server:
    """Runs on one event loop. It closes the device when it stops, even one that was passed in."""

    def __init__(
        self,
        settings: Settings,
        device: Device[Any] | None = None,
        check: Callable[[Engine[Any]], None] = withdraw_wrong_algorithms,
    ) -> None:
        self.addresses: dict[str, Address] = {}  # By setting, with the ports that were chosen.
        self.fault: str | None = None
        self._settings = settings
        self._access = Access(settings)
        self._check = check
        self._stop = asyncio.Event()
        self._notice_seconds = 0.0
        self._drain_seconds = settings.drain_limit
        self._ports: list[grpc.aio.Server | RelayedPort] = []
        self._local_socket: LocalSocket | None = None
        self._close_held_streams: Callable[[], None] = lambda: None
        device = device or _open(settings.device)
        limits = derive_limits(settings, device)
        device.limit_cache(limits.memory_bytes)
        # Small enough that chunked operators leave most of the memory to tensors.
        workspace_budget = min(DEFAULT_WORKSPACE_BUDGET, limits.memory_bytes // 8)
        file_limits = FileLimits(limits.pixels, most_for_one_file(limits.codec_memory_bytes))
        engine = Engine(device, workspace_budget, _load_plugins(settings, device), file_limits)
        self._health = Health()
        self.pipeline = Pipeline(engine, settings, limits, self._on_fault)
        self._metrics = Metrics(self.pipeline, self._access, lambda: self._health.ready)
        self._traces = start_traces()

    async def serve(
        self,
        on_ready: Callable[[], object] = lambda: None,
        on_hung: Callable[[], object] = lambda: None,
        *,
        owns_process: bool = False,
    ) -> None:
        """Returns after `stop`, or a fault. Raises StartError.

        `on_hung` is called on another thread, if the event loop stays stuck for the hang limit.
        A server that `owns_process` also takes charge of garbage collection.
        """
        monitor = LoopMonitor(self._settings.hang_limit, self._health.probes.set_stuck, on_hung)
        with contextlib.closing(monitor):
            await self._serve(on_ready, monitor, owns_process=owns_process)

    async def _serve(
        self, on_ready: Callable[[], object], monitor: LoopMonitor, *, owns_process: bool
    ) -> None:
        housekeeping = Housekeeping(self.pipeline, self._access, self._metrics, self._on_failure)
        housekeeping.watch(monitor.thread)
        checked = False
        try:
            await self._listen(housekeeping)
            if checked := await self._check_device():
                if owns_process:
                    housekeeping.keep_collections_short()
                self._turn_ready()
                on_ready()
                await self._stop.wait()
        finally:
            await self._drain()
            if self._local_socket:
                await self._local_socket.close()
            housekeeping.close()
            if self._traces:
                self._traces.close()
            self._metrics.stop()
            self._health.probes.stop()
            await self.pipeline.close()
            if checked and not self.pipeline.launcher.stuck:  # Otherwise a thread may be using it.
                self.pipeline.engine.device.close()

    def stop(self, notice_seconds: float = 0.0) -> None:
        """Fails health checks now, and refuses calls after `notice_seconds`."""
        self._notice_seconds = notice_seconds
        self._stop.set()

    async def _listen(self, housekeeping: Housekeeping) -> None:
        settings = self._settings
        rpcs = Rpcs(self.pipeline, self._access, self._metrics, self._traces)
        arguments = ports.server_arguments(MAX_MESSAGE_BYTES, SPARE_RPCS)
        server = grpc.aio.server(interceptors=rpcs.interceptors(), **arguments)
        service = Service(self.pipeline)
        held = HeldStreams(self.pipeline, self._access, rpcs, service.execute)
        self._close_held_streams = held.close_all
        admin = AdminService(self.pipeline, self._access)
        server.add_generic_rpc_handlers([service.handlers(rpcs, held), admin.handlers(rpcs)])
        self._health.add_to(server)
        add_reflection(server)
        await self._start_main_port(server)
        if settings.inference_listen:
            await self._start_inference_port(rpcs, settings.inference_listen)
        for setting, address, serve in (
            ("health_listen", settings.health_listen, self._health.probes.serve),
            ("metrics_listen", settings.metrics_listen, self._metrics.serve),
        ):
            if address:
                self.addresses[setting], thread = serve(address)
                housekeeping.watch(thread)

    async def _start_main_port(self, server: grpc.aio.Server) -> None:
        address, socket = self._settings.listen, self._settings.local_socket
        self.addresses["listen"] = ports.bind(server, address, "--listen", self._credentials())
        try:
            if socket:
                self._local_socket = LocalSocket(socket, self.pipeline)
                await self._local_socket.bind(server, self._credentials())
        finally:
            # gRPC frees a port only when a started server stops, so start it even after a failure.
            await server.start()
            self._ports.append(server)

    async def _start_inference_port(self, rpcs: Rpcs, address: Address) -> None:
        service = InferenceService(
            self.pipeline, ready=lambda: self._health.ready, alive=lambda: self.fault is None
        )
        port = service.new_port(rpcs, lambda why: self._on_failure(why, "Open Inference port"))
        self.addresses["inference_listen"] = await port.start(
            address, "--inference-listen", self._access.certificates
        )
        self._ports.append(port)

    def _credentials(self) -> grpc.ServerCredentials | None:
        return self._access.certificates.credentials() if self._access.certificates else None

    async def _check_device(self) -> bool:
        """Returns False if the server was stopped meanwhile."""
        engine = self.pipeline.engine
        _log.info(
            "checking the kernels on %s; a first start also compiles them", engine.device.name
        )
        checking = asyncio.wrap_future(_on_daemon_thread(lambda: self._check(engine)))
        stopping: asyncio.Future[Any] = asyncio.ensure_future(self._stop.wait())
        await asyncio.wait([checking, stopping], return_when=asyncio.FIRST_COMPLETED)
        stopping.cancel()
        if checking.cancel():
            return False
        with _as_start_error():
            checking.result()
        for (operator, algorithm), failure in engine.withdrawn.items():
            _log.error("withdrew algorithm %s of %s: %s", algorithm, operator, failure)
        return True

    def _turn_ready(self) -> None:
        self.pipeline.open()
        self._health.set(ready=True, alive=True)
        device = self.pipeline.engine.device
        fields = {
            "version": __version__,
            "device": device.name,
            "hardware": device.description,
            "memory_limit": self.pipeline.limits.memory_bytes,
            **{setting: str(address) for setting, address in self.addresses.items()},
        }
        if self._settings.local_socket:
            fields["local_socket"] = str(self._settings.local_socket)
        _log.info("ready", extra={"fields": fields})

    def _on_fault(self, description: str) -> None:
        self._on_failure(description, part="device")

    def _on_failure(self, description: str, part: str = "background work") -> None:
        if self.fault is None:
            _log.critical("the %s is broken, so the server is stopping: %s", part, description)
            self.fault = description
            self._health.set(ready=False, alive=False)
            self.pipeline.refuse_new_calls(f"the server's {part} is broken, and it is restarting")
            self._drain_seconds = _FAULT_GRACE_SECONDS
            self.stop(_FAULT_GRACE_SECONDS)

    async def _drain(self) -> None:
        self._health.set(ready=False, alive=self.fault is None)
        # A held stream would keep its client on this replica, whatever the health check says.
        self._close_held_streams()
        if self._traces:  # By the end of the drain we then know whether the collector answers.
            self._traces.start_flush()
        await asyncio.sleep(self._notice_seconds)
        self.pipeline.refuse_new_calls("the server is shutting down")
        self._close_held_streams()  # Some may have been opened during the notice.
        if not await self.pipeline.finish_calls(self._drain_seconds):
            _log.warning("cancelling the calls that did not finish in %g s", self._drain_seconds)
        self._health.end_watches()
        grace = min(_FLUSH_SECONDS, self._drain_seconds)
        await asyncio.gather(*(port.stop(grace) for port in self._ports))
        # Cancelled calls still have to let go of the device.
        if not (
            await self.pipeline.finish_calls(grace) and await self.pipeline.finish_copies(grace)
        ):
            self.pipeline.launcher.give_up()


def _open(name: str) -> Device[Any]:
    with _as_start_error():
        return open_device(name)


def _load_plugins(settings: Settings, device: Device[Any]) -> list[Plugin]:
    """Call it after opening the device, which sets CuPy up for the plug-ins that import it."""
    try:
        return load_plugins(settings.plugins)
    except PluginError as error:
        device.close()
        raise StartError(str(error)) from error.__cause__


@contextlib.contextmanager
def _as_start_error() -> Iterator[None]:
    try:
        yield
    except DeviceUnavailableError as error:
        raise StartError(str(error)) from error


def _on_daemon_thread(function: Callable[[], object]) -> Future[Any]:
    """An executor's thread would keep the process alive until a long compilation has ended."""
    outcome: Future[Any] = Future()
    outcome.set_running_or_notify_cancel()

    def run() -> None:
        try:
            outcome.set_result(function())
        except BaseException as error:
            outcome.set_exception(error)

    threading.Thread(target=run, name="opwire-check", daemon=True).start()
    return outcome
