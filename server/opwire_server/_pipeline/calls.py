"""What is known of one call, for its log line and the metrics."""

import random
import time
from dataclasses import dataclass, field

from opwire_server._scheduling.host_memory import Holding
from opwire_server._scheduling.ledger import Account

_ids = random.Random()  # An id is no secret. This generator is safe from a plug-in's `random.seed`.


@dataclass(eq=False, slots=True)
class Call:
    method: str
    deadline: float | None = None
    routine: bool = False  # Then it is logged only at debug level, unless it fails.
    account: Account | None = None  # None until the caller is known.
    peer: str = ""  # "IP:PORT", or "unix".
    token: str = ""  # The first digits of its token's digest, if it came with one.
    operator: str = "none"
    code: str = "OK"
    reason: str = ""
    error: str = ""
    error_quotes_data: bool = False  # Then it is for the caller alone, and not for the log.
    host: Holding = field(init=False, repr=False)  # Set with `account`.
    received_bytes: int = 0
    sent_bytes: int = 0
    seconds: float = 0.0  # Set when it ends.
    queue_seconds: float = 0.0
    transfer_seconds: float = 0.0
    device_seconds: float = 0.0
    recorded: dict[str, float] = field(default_factory=dict)  # What the metrics have of those.
    id: str = field(default_factory=lambda: f"{_ids.getrandbits(48):012x}")
    start: float = field(default_factory=time.monotonic)

    @property
    def caller(self) -> Account:
        assert self.account is not None
        return self.account

    def release_messages(self) -> None:
        """For when the client has taken the reply, or gone."""
        if self.account is not None:
            self.host.hold(0)
