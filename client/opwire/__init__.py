"""Run tensor operators on a shared GPU: arrays in, arrays out."""

from opwire._async_client import AsyncClient, AsyncGraph, AsyncRemoteTensor
from opwire._client import Client, Graph, RemoteTensor
from opwire._errors import (
    Cancelled,
    DeadlineExceeded,
    Error,
    Internal,
    InvalidArgument,
    NotFound,
    ResourceExhausted,
    Unauthenticated,
    Unavailable,
    Unimplemented,
)
from opwire._graph import Value, keep
from opwire._reports import Info, Plan, Report
from opwire._transport.endpoint import TLS
from opwire._version import __version__

__all__ = [
    "TLS",
    "AsyncClient",
    "AsyncGraph",
    "AsyncRemoteTensor",
    "Cancelled",
    "Client",
    "DeadlineExceeded",
    "Error",
    "Graph",
    "Info",
    "Internal",
    "InvalidArgument",
    "NotFound",
    "Plan",
    "RemoteTensor",
    "Report",
    "ResourceExhausted",
    "Unauthenticated",
    "Unavailable",
    "Unimplemented",
    "Value",
    "__version__",
    "keep",
]
