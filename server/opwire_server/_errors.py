"""Why a call fails, or a server does not start."""

from opwire._wire.status import Reason
from opwire_kernels import errors

_KERNEL_REASONS = {
    errors.RejectedError: Reason.BAD_ARGUMENT,
    errors.NoAlgorithmError: Reason.NO_ALGORITHM,
    errors.OutOfMemoryError: Reason.OUT_OF_MEMORY,
    errors.PluginError: Reason.PLUGIN_FAILED,
    errors.DeviceFaultError: Reason.DEVICE_FAULT,
}


class StartError(RuntimeError):
    """The server cannot start. The text tells whoever runs it what to change."""


class CallError(Exception):
    """A call has failed. The text goes to the caller, so it must say nothing of other tenants."""

    def __init__(self, reason: Reason, message: str) -> None:
        super().__init__(message)
        self.reason = reason


def cannot_listen(address: object, flag: str, error: Exception | str) -> StartError:
    why = getattr(error, "strerror", None) or error
    return StartError(
        f"cannot listen on {address}: {why}. Stop whatever holds the port, or change {flag}"
    )


def malformed(message: str) -> CallError:
    return CallError(Reason.MALFORMED_REQUEST, message)


def from_kernel(error: errors.KernelError, subject: str) -> CallError:
    reasons = (reason for kind, reason in _KERNEL_REASONS.items() if isinstance(error, kind))
    return CallError(next(reasons, Reason.INTERNAL), f"{subject}: {error}")
