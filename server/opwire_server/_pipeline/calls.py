"""What is known of one call, for its log line, report and trace, the metrics and `opwire calls`."""

import contextlib
import random
import time
from collections.abc import Iterator
from dataclasses import dataclass, field

from opwire_kernels.tensors import TensorSpec
from opwire_server._planning.planner import ProgramPlan
from opwire_server._scheduling.admission import Claim
from opwire_server._scheduling.host_memory import Holding
from opwire_server._scheduling.ledger import Account

# A generator of our own, which a plug-in's `random.seed` cannot reset. Ids need not be secret.
_ids = random.Random()


@dataclass(slots=True)
class DeviceUse:
    """One node's time on the device. Other calls may have run between its start and its end."""

    seconds: float
    start: float
    end: float


@dataclass(eq=False, slots=True)
class Call:
    method: str
    deadline: float | None = None
    routine: bool = False  # A routine call is logged only at debug level, unless it fails.
    account: Account | None = None  # None until the caller is known.
    peer: str = ""  # "IP:PORT", or "unix".
    token: str = ""  # The first digits of its token's digest, if it came with one.
    wants_report: bool = False
    traceparent: str = ""  # These two are the caller's W3C trace context, unchecked.
    tracestate: str = ""
    operator: str = "none"
    claim: Claim | None = None  # Set once it has asked for device memory.
    states: list[tuple[str, float]] = field(default_factory=list)  # (stage, when it began)
    cancellation: str = ""  # What to tell its caller, once `Pipeline.cancel` has ended it.
    code: str = "OK"
    reason: str = ""
    error: str = ""
    error_quotes_data: bool = False  # If so, the error goes to the caller but not to the log.
    host: Holding = field(init=False, repr=False)  # Set with `account`.
    received_bytes: int = 0
    sent_bytes: int = 0
    seconds: float = 0.0  # Set when it ends.
    slow: bool = False  # A slow call's log line lists its nodes.
    queue_seconds: float = 0.0
    transfer_seconds: float = 0.0
    device_seconds: float = 0.0
    plan: ProgramPlan | None = None
    # By a node's position in the plan. None stands for the copies that the launcher makes.
    device_use: dict[int | None, DeviceUse] = field(default_factory=dict)
    # The real types of the values that can be shorter than planned.
    actual_specs: dict[str, TensorSpec] = field(default_factory=dict)
    # How much of each total above the metrics have counted so far.
    recorded: dict[str, float] = field(default_factory=dict)
    id: str = field(default_factory=lambda: f"{_ids.getrandbits(48):012x}")
    start: float = field(default_factory=time.monotonic)

    @property
    def caller(self) -> Account:
        assert self.account is not None
        return self.account

    @property
    def state(self) -> str:
        """The stage that it has reached, as `opwire calls` shows it."""
        return self.states[-1][0] if self.states else "starting"

    def enter(self, state: str) -> None:
        self.states.append((state, time.monotonic()))

    def add_device_time(self, node: int | None, seconds: float, start: float, end: float) -> None:
        self.device_seconds += seconds
        if use := self.device_use.get(node):
            use.seconds += seconds
            use.start, use.end = min(use.start, start), max(use.end, end)
        else:
            self.device_use[node] = DeviceUse(seconds, start, end)

    @contextlib.contextmanager
    def transferring(self) -> Iterator[None]:
        start = time.monotonic()
        try:
            yield
        finally:
            self.transfer_seconds += time.monotonic() - start

    def release_messages(self) -> None:
        """Stops counting the call's messages, once the client has taken the reply or gone."""
        if self.account is not None:
            self.host.hold(0)
