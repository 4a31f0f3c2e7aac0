"""A quick server whose connections age out in a second, so that clients soon look again."""

import runpy

from opwire_server._frontend import ports

assert "grpc.max_connection_age_ms" in ports._OPTIONS
ports._OPTIONS["grpc.max_connection_age_ms"] = 1000
runpy.run_module("tests.support.quick_server")
