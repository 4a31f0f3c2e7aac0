"""The only part of the GPU benchmark that needs a GPU: timing by CUDA events."""

import contextlib
from collections.abc import Iterator

import torch

from benchmarks.contest import Arena
from benchmarks.timing import Step
from opwire_kernels.devices.cupy_gpu import CupyGpu
from opwire_kernels.engine import Engine
from opwire_kernels.errors import DeviceUnavailableError

_BALLAST_FLOATS = 64 << 20
_BALLAST_READS = 16


class EventClock:
    """Times the work that a step queues on one stream."""

    def __init__(self, stream: torch.cuda.Stream) -> None:
        self._stream = stream
        self._start = torch.cuda.Event(enable_timing=True)
        self._end = torch.cuda.Event(enable_timing=True)
        self._stopped = False
        self._ballast = torch.empty(_BALLAST_FLOATS, device="cuda")

    def __call__(self, step: Step) -> float:
        # Reading the ballast empties the L2 cache, and keeps the GPU busy while Python queues the
        # step, so that the events enclose its kernels and not the time to launch them.
        with torch.cuda.stream(self._stream):
            for _ in range(_BALLAST_READS):
                self._ballast.sum()
        self._stopped = False
        self._start.record(self._stream)
        _result = step()
        if not self._stopped:
            self.stop()
        self._end.synchronize()
        return float(self._start.elapsed_time(self._end)) / 1e3

    def stop(self) -> None:
        """Marks the end of the work queued so far. The last mark counts."""
        self._end.record(self._stream)
        self._stopped = True


class TimedGpu(CupyGpu):
    """The engine waits for its work and torch does not, so the clock stops before the wait."""

    def __init__(self) -> None:
        super().__init__(0)
        self.clock = EventClock(torch.cuda.ExternalStream(self._stream.ptr))

    def synchronize(self) -> None:
        self.clock.stop()
        super().synchronize()


@contextlib.contextmanager
def open_arena() -> Iterator[Arena]:
    if not torch.cuda.is_available():
        raise DeviceUnavailableError(f"torch {torch.__version__} cannot use it")
    torch.backends.cudnn.benchmark = True
    torch.set_float32_matmul_precision("highest")  # Some images turn TF32 on; opwire has it off.
    with contextlib.closing(TimedGpu()) as device:
        yield Arena(Engine(device), "cuda", device.clock, EventClock(torch.cuda.current_stream()))
