import re
import tomllib
import zipfile

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from tests.support.servers import ROOT

PACKAGES = ["client/opwire", "server/opwire_server", "kernels/opwire_kernels"]


def test_wheel_holds_every_file_of_the_three_packages_and_nothing_else(wheel):
    with zipfile.ZipFile(wheel) as archive:
        held = {name for name in archive.namelist() if ".dist-info/" not in name}
    assert held == {
        str(path.relative_to((ROOT / package).parent))
        for package in PACKAGES
        for path in (ROOT / package).rglob("*")
        if path.is_file() and "__pycache__" not in path.parts
    }
    assert held >= {
        "opwire/_wire/descriptors.binpb",
        "opwire/_wire/messages.pyi",
        "opwire/py.typed",
        "opwire_server/py.typed",
        "opwire_kernels/py.typed",
        "opwire_kernels/devices/cuda/common.cuh",
        "opwire_kernels/ops/padding/cuda/pad.cu",
    }


def test_constraints_pin_every_requirement_by_name_and_version_only():
    lines = (ROOT / "constraints.txt").read_text().splitlines()
    pins = [re.fullmatch(r"([\w.-]+)==([\w.]+)", line) for line in lines if line[0] != "#"]
    assert all(pins)
    versions = {canonicalize_name(pin[1]): pin[2] for pin in pins}
    settings = tomllib.loads((ROOT / "pyproject.toml").read_text())
    lists = [
        settings["project"]["dependencies"],
        *settings["project"]["optional-dependencies"].values(),
        *settings["dependency-groups"].values(),
    ]
    required = [Requirement(text) for texts in lists for text in texts if isinstance(text, str)]
    for requirement in required:
        if requirement.name != "opwire":
            assert versions[canonicalize_name(requirement.name)] in requirement.specifier
