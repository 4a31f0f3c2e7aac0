"""The ways in which planning or running an operator fails."""


class KernelError(Exception):
    """Base of the failures that the server reports to callers."""


class RejectedError(KernelError):
    """A call breaks a rule. The text names the argument; callers add the operator."""


class NoAlgorithmError(KernelError):
    """The call is valid, but no algorithm meets its options."""


class OutOfMemoryError(KernelError):
    """The device refused an allocation. Only this call is lost."""


class DeviceUnavailableError(KernelError):
    """The device cannot be opened, or cannot serve every operator."""


class DeviceFaultError(KernelError):
    """The device is broken until the process restarts."""
