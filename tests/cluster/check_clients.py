"""The clients of docs/other-clients.md, run as they are printed there."""

import base64
import json
import shutil

from opwire_server._auth.tenants import digest
from tests.cluster import programs
from tests.support.servers import ROOT, running

PAGE = "other-clients.md"
TOKEN = "secret"
DOUBLED = [0, 1, 3, 4, 2, 3, 5, 6, 6, 7, 9, 10, 8, 9, 11, 12]  # [[0, 4], [8, 12]] at 4x4
_IMPORTS = ["tritonclient.grpc", "opwire", "opwire_server._server"]
# It serves from the process of the client, so that both sets of messages are in use at once.
_SCRIPT = """
import sys, {imports}
from tests.support.servers import running

with running(tenants=sys.argv[1], inference_listen="127.0.0.1:0") as server:
    exec(sys.stdin.read().replace("localhost:8001", str(server.addresses["inference_listen"])))
print(y.ravel().tolist())
"""


def tritonclient(folder, flags):
    python = programs.tritonclient_python()
    example = programs.documented(PAGE, "import tritonclient")
    for order in _IMPORTS, reversed(_IMPORTS):
        command = python, "-c", _SCRIPT.format(imports=", ".join(order)), _tenants(folder)
        assert json.loads(programs.run(*command, stdin=example, OPWIRE_TOKEN=TOKEN)) == DOUBLED
    if flags.cases:
        print(programs.run(python, "-m", "tests.inference.conformance", flags.cases.resolve()))


def grpcurl(folder, flags):
    programs.require("grpcurl")
    with running(tenants=_tenants(folder)) as server:
        command = programs.documented(PAGE, "grpcurl").replace("localhost:50051", server.address)
        response = json.loads(programs.run("sh", "-ec", command, OPWIRE_TOKEN=TOKEN))
    assert response == json.loads(programs.documented(PAGE, '{"outputs"'))
    assert list(base64.b64decode(response["data"][0])) == [2, 1, 2, 3, 2]


def node(folder, flags):
    programs.require("node", "npm")
    shutil.copytree(ROOT / "protos", folder / "protos")
    shutil.copytree(ROOT / "examples/node", folder / "examples/node")
    with running(tenants=_tenants(folder)) as server:
        variables = {"OPWIRE_ADDRESS": server.address, "OPWIRE_TOKEN": TOKEN}
        commands = programs.documented(PAGE, "npm install")
        printed = programs.run("sh", "-ec", commands, cwd=folder, **variables).splitlines()[-1]
    assert json.loads(printed) == {"shape": [1, 1, 4, 4], "values": DOUBLED}


def _tenants(folder):
    path = folder / "tenants.toml"
    path.write_text(f'[tenants.vision]\ntoken_sha256 = "{digest(TOKEN)}"\n')
    return path
