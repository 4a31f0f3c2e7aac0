"""The identity model, with Triton's system shared memory. It copies in and out, as opwire does."""

import functools
import secrets
from multiprocessing.shared_memory import SharedMemory

import numpy as np
from tritonclient.grpc import InferenceServerClient, InferInput, InferRequestedOutput

from benchmarks.echo import Bytes, Echo


def connect(address: str) -> Echo:
    client = InferenceServerClient(address)

    @functools.lru_cache(maxsize=1)
    def prepare(size: int) -> tuple[SharedMemory, InferInput, InferRequestedOutput]:
        """One region for each size, with the input first and the result after it."""
        client.unregister_system_shared_memory()
        region = SharedMemory(f"opwire-bench-{secrets.token_hex(4)}", create=True, size=2 * size)
        try:
            client.register_system_shared_memory("echo", f"/{region.name}", 2 * size)
        finally:
            region.unlink()  # Both sides have it open, so a killed run leaves no file.
        x, y = InferInput("x", [size], "UINT8"), InferRequestedOutput("y")
        x.set_shared_memory("echo", size)
        y.set_shared_memory("echo", size, offset=size)
        return region, x, y

    def echo(payload: Bytes) -> Bytes:
        region, x, y = prepare(payload.size)
        both = np.frombuffer(region.buf, np.uint8)
        both[: payload.size] = payload
        client.infer("identity", [x], outputs=[y])
        return both[payload.size :].copy()

    return echo
