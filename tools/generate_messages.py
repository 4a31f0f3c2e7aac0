"""Compiles protos/ to the descriptors and type stubs that the client and the server ship.

With --check it writes nothing, and fails if the checked-in files are out of date.
"""

import re
import subprocess
import sys
import tempfile
from pathlib import Path

ROOT = Path(__file__).parent.parent
PROTOS = ROOT / "protos"
WIRE = ROOT / "client/opwire/_wire"
INFERENCE = ROOT / "server/opwire_server/_frontend/inference"


def generate() -> dict[Path, bytes]:
    inference_protos = set(PROTOS.glob("inference/*.proto"))  # The client has no use for these.
    descriptors, stubs = compile_protos(set(PROTOS.rglob("*.proto")) - inference_protos)
    return {
        WIRE / "descriptors.binpb": descriptors,
        WIRE / "messages.pyi": merge(stubs).encode(),
        INFERENCE / "descriptors.binpb": compile_protos(inference_protos)[0],
    }


def compile_protos(paths: set[Path]) -> tuple[bytes, list[str]]:
    """Their serialized descriptors, and a type stub for each."""
    sources = sorted(str(path.relative_to(PROTOS)) for path in paths)
    with tempfile.TemporaryDirectory() as folder:
        descriptors = Path(folder, "descriptors")
        outputs = [
            f"--descriptor_set_out={descriptors}",
            "--include_imports",
            f"--pyi_out={folder}",
        ]
        protoc = [sys.executable, "-m", "grpc_tools.protoc", f"--proto_path={PROTOS}"]
        subprocess.run([*protoc, *outputs, *sources], check=True)
        stubs = [path.read_text() for path in sorted(Path(folder).rglob("*.pyi"))]
        return descriptors.read_bytes(), stubs


def merge(stubs: list[str]) -> str:
    """One stub for all the files, as messages.py is one module."""
    lines = "\n".join(stubs).splitlines()
    imports = {line for line in lines if re.match(r"(from|import) (?!opwire)", line)}
    body = "\n".join(line for line in lines if not re.match(r"from |import |DESCRIPTOR", line))
    body = re.sub(r"\b_(tensor|operators|images|program)_pb2\.", "", body)
    return "\n".join(
        [
            "# Generated from protos/ by `make protos`. Do not edit.",
            *sorted(imports),
            "from google.protobuf.descriptor_pool import DescriptorPool as _DescriptorPool",
            "",
            "POOL: _DescriptorPool",
            re.sub(r"\n{3,}", "\n\n", body).strip(),
            "",
        ]
    )


def main() -> None:
    for path, content in generate().items():
        if "--check" not in sys.argv:
            path.write_bytes(content)
        elif path.read_bytes() != content:
            sys.exit(f"{path.relative_to(ROOT)} does not match protos/; run `make protos`")


if __name__ == "__main__":
    main()
