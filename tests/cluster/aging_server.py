"""A quick server whose connections age out in a second, so that clients soon look again."""

import runpy

from opwire_server import _ports

assert "grpc.max_connection_age_ms" in _ports._OPTIONS
_ports._OPTIONS["grpc.max_connection_age_ms"] = 1000
runpy.run_module("tests.support.quick_server")
