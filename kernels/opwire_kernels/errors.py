"""The ways in which planning or running an operator fails."""


class KernelError(Exception):
    """Base of the failures that the server reports to callers."""


class RejectedError(KernelError):
    """A call breaks a rule. The caller gets the text as `InvalidArgument`.

    The text should name the argument, what came and what is needed. The server adds the operator.
    """


class PluginError(KernelError):
    """A plug-in cannot be loaded, has raised, or has returned the wrong thing."""


class NoAlgorithmError(KernelError):
    """The call is valid, but no algorithm meets its options."""


class OutOfMemoryError(KernelError):
    """The device refused an allocation. Only this call is lost."""


class DeviceUnavailableError(KernelError):
    """The device cannot be opened, or cannot serve every operator."""


class DeviceFaultError(KernelError):
    """The device is broken until the process restarts."""
