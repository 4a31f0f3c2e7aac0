"""The only part of the GPU benchmark that needs a GPU: timing by CUDA events."""

import contextlib
from collections.abc import Callable, Iterator

import torch

from benchmarks.contest import Arena
from benchmarks.timing import Step
from opwire_kernels.devices.cuda.cupy_gpu import CupyGpu  # Also readies CuPy's import.
from opwire_kernels.engine import Engine
from opwire_kernels.errors import DeviceUnavailableError

# isort: split
from cupy.cuda import runtime

_BALLAST_FLOATS = 64 << 20
_BALLAST_READS = 16


class EventClock:
    """Times the work that a step queues on one stream, which is given by its pointer."""

    def __init__(self, stream: int, queue_ballast: Callable[[], None]) -> None:
        self._stream = stream
        self._queue_ballast = queue_ballast
        self._start = runtime.eventCreateWithFlags(runtime.eventDefault)
        self._end = runtime.eventCreateWithFlags(runtime.eventDefault)
        self._stopped = False

    def __call__(self, step: Step) -> float:
        # The ballast keeps the GPU busy while Python queues the step, so that the events enclose
        # its kernels and not the time to launch them.
        self._queue_ballast()
        self._stopped = False
        runtime.eventRecord(self._start, self._stream)
        _result = step()
        if not self._stopped:
            self.stop()
        runtime.eventSynchronize(self._end)
        return float(runtime.eventElapsedTime(self._start, self._end)) / 1e3

    def stop(self) -> None:
        """Marks the end of the work queued so far. The last mark counts."""
        runtime.eventRecord(self._end, self._stream)
        self._stopped = True

    def close(self) -> None:
        with contextlib.suppress(runtime.CUDARuntimeError):  # A broken device refuses every call.
            runtime.eventDestroy(self._start)
            runtime.eventDestroy(self._end)


class TimedGpu(CupyGpu):
    """The engine waits for its work and torch does not, so the clock stops before the wait."""

    def __init__(self, index: int, ballast_on: Callable[[int], Callable[[], None]]) -> None:
        super().__init__(index)
        self.clock = self._own(EventClock(self._stream.ptr, ballast_on(self._stream.ptr)))

    def synchronize(self) -> None:
        self.clock.stop()
        super().synchronize()


def _ballast(stream: torch.cuda.Stream) -> Callable[[], None]:
    """Returns a function that queues reads of a large tensor, which also empty the L2 cache."""
    tensor = torch.empty(_BALLAST_FLOATS, device="cuda")

    def queue() -> None:
        with torch.cuda.stream(stream):
            for _ in range(_BALLAST_READS):
                tensor.sum()

    return queue


@contextlib.contextmanager
def open_arena() -> Iterator[Arena]:
    if not torch.cuda.is_available():
        raise DeviceUnavailableError(f"torch {torch.__version__} cannot use it")
    torch.backends.cudnn.benchmark = True
    torch.set_float32_matmul_precision("highest")  # Some images turn TF32 on; opwire has it off.
    theirs = torch.cuda.current_stream()
    gpu = TimedGpu(0, lambda ours: _ballast(torch.cuda.ExternalStream(ours)))
    with (
        contextlib.closing(gpu),
        contextlib.closing(EventClock(theirs.cuda_stream, _ballast(theirs))) as peer_clock,
    ):
        yield Arena(Engine(gpu), "cuda", gpu.clock, peer_clock)
