"""What a user is told when the driver, the GPU, CuPy or a CUDA library is missing."""

import ctypes
import logging
import subprocess
import sys

import pytest

from opwire_kernels.devices.selection import open_device
from opwire_kernels.errors import DeviceUnavailableError
from tests.support.servers import child_environment

installation = pytest.importorskip("opwire_kernels.devices.cuda.installation", reason="needs CuPy")
runtime = installation.runtime

INSUFFICIENT_DRIVER, NO_DEVICE, DRIVER_MISMATCH = 35, 100, 803


@pytest.fixture
def machine(monkeypatch):
    """Sets what CUDA answers. `error` is the status with which counting the GPUs fails."""

    def set_up(driver, gpus=1, error=None, built_for=13):
        def count():
            if error:
                raise runtime.CUDARuntimeError(error)
            return gpus

        monkeypatch.setattr(runtime, "driverGetVersion", lambda: driver)
        monkeypatch.setattr(runtime, "getDeviceCount", count)
        monkeypatch.setattr(installation, "MAJOR", built_for)
        # These would remember what they found for another version.
        for name in "library", "header_folder":
            monkeypatch.setattr(installation, name, getattr(installation, name).__wrapped__)

    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    return set_up


def refusal(device="cuda"):
    with pytest.raises(DeviceUnavailableError) as raised:
        open_device(device)
    return str(raised.value)


def test_a_server_on_a_machine_without_a_driver_says_so():
    try:
        ctypes.CDLL("libcuda.so.1")
    except OSError:
        pass
    else:
        pytest.skip("this process has a driver")
    command = [sys.executable, "-m", "opwire_server", "--device", "cuda", "--listen", "0"]
    done = subprocess.run(command, env=child_environment(), capture_output=True, text=True)
    assert done.returncode
    assert "cuda:0 cannot be opened: no NVIDIA driver was found" in done.stderr
    assert "--gpus all" in done.stderr
    assert "insufficient" not in done.stderr
    assert "Traceback" not in done.stderr


def test_auto_logs_that_there_is_no_driver(machine, caplog, monkeypatch):
    machine(driver=0, error=INSUFFICIENT_DRIVER)
    monkeypatch.setattr(logging.getLogger("opwire.device"), "handlers", [caplog.handler])
    assert open_device("auto").name == "cpu"
    assert "using the CPU, because cuda:0 cannot be opened: no NVIDIA driver" in caplog.text


def test_an_old_driver_is_given_both_versions_and_the_extra_that_suits_it(machine):
    machine(driver=12040, error=INSUFFICIENT_DRIVER)
    assert refusal().endswith(
        "it supports CUDA 12.4, and CuPy was built for CUDA 13. Update the driver to 580 or later, "
        "or `pip uninstall cupy-cuda12x cupy-cuda13x` and then install opwire[cuda12]"
    )


def test_a_driver_that_no_extra_suits_must_be_updated(machine):
    machine(driver=11080, error=INSUFFICIENT_DRIVER, built_for=12)
    assert refusal().endswith(
        "it supports CUDA 11.8, and CuPy was built for CUDA 12. Update the driver to 525 or later"
    )


@pytest.mark.parametrize("newer", [0, 1])
def test_any_driver_of_the_same_or_a_later_major_version_will_do(machine, newer):
    machine(driver=(installation.MAJOR + newer) * 1000, built_for=installation.MAJOR)
    assert installation.check(0) is None


@pytest.mark.parametrize("answer", [{"error": NO_DEVICE}, {"gpus": 0}])
def test_a_driver_without_a_visible_gpu(machine, monkeypatch, answer):
    machine(driver=13000, **answer)
    assert "an NVIDIA driver is installed, but no GPU is visible. See" in refusal()
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    assert "no GPU is visible with CUDA_VISIBLE_DEVICES=''" in refusal()


def test_a_gpu_beyond_the_last(machine):
    machine(driver=13000, gpus=2)
    assert refusal("cuda:2") == "cuda:2 cannot be opened: the last GPU that is visible is cuda:1"


def test_other_errors_keep_cudas_words(machine):
    machine(driver=13000, error=DRIVER_MISMATCH)
    assert "cuda:0 cannot be opened: cudaErrorSystemDriverMismatch" in refusal()


def test_libraries_and_headers_of_another_version_are_not_taken_instead(machine):
    machine(driver=99000, built_for=99)
    assert "built for CUDA 99, and libnvrtc.so.99 cannot be loaded" in refusal()
    with pytest.raises(DeviceUnavailableError, match=r"headers .* install opwire\[cuda99\]"):
        installation.header_folder()


def test_a_broken_cupy_is_to_be_removed_first(monkeypatch, tmp_path):
    for build in "cupy_cuda12x", "cupy_cuda13x":
        (tmp_path / f"{build}-14.2.0.dist-info").mkdir()
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.delattr("opwire_kernels.devices.cuda.installation")
    monkeypatch.delitem(sys.modules, installation.__name__)
    monkeypatch.setitem(sys.modules, "cupy.cuda", None)
    assert "`pip uninstall cupy-cuda12x cupy-cuda13x`, then install opwire[cuda12]" in refusal()
