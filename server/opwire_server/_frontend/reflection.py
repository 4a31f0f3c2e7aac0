"""Server reflection, for tools such as grpcurl."""

from typing import Any

import grpc
from google.protobuf import descriptor_pool
from grpc_health.v1 import health_pb2
from grpc_reflection.v1alpha import reflection, reflection_pb2

from opwire._wire import messages
from opwire._wire.framing import ADMIN_SERVICE, SERVICE


def add_reflection(server: grpc.aio.Server) -> None:
    ours = [messages.POOL.FindServiceByName(name).file for name in (SERVICE, ADMIN_SERVICE)]
    errors = messages.Status.DESCRIPTOR.file
    files = [*ours, errors, health_pb2.DESCRIPTOR, reflection_pb2.DESCRIPTOR]
    pool = descriptor_pool.DescriptorPool()
    for file in files:
        _add_with_imports(pool, file)
    services = [service.full_name for file in files for service in file.services_by_name.values()]
    reflection.enable_server_reflection(services, server, pool=pool)


def _add_with_imports(pool: descriptor_pool.DescriptorPool, file: Any) -> None:
    for imported in file.dependencies:
        _add_with_imports(pool, imported)
    pool.AddSerializedFile(file.serialized_pb)
