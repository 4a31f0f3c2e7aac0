"""A quick server whose connections and streams last a second, so that clients soon look again."""

import runpy

from opwire_server._frontend import held, ports

assert "grpc.max_connection_age_ms" in ports._OPTIONS
ports._OPTIONS["grpc.max_connection_age_ms"] = 1000
held.AGE_SECONDS = min(held.AGE_SECONDS, 1)
runpy.run_module("tests.support.quick_server")
