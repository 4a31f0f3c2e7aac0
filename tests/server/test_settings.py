import pytest

from opwire_kernels.devices import host
from opwire_server._config.settings import read_settings


@pytest.mark.parametrize(
    ("written", "size"),
    [
        ("512MiB", 512 << 20),
        ("8gib", 8 << 30),
        (" 8 GiB\r\n", 8 << 30),
        ("8Gi", 8 << 30),
        ("8GB", 8 * 10**9),
        ("1.5GiB", 3 << 29),
        ("1_000", 1000),
        (4096, 4096),
    ],
)
def test_sizes(written, size):
    assert read_settings(memory_limit=written).memory_limit == size


@pytest.mark.parametrize(
    ("settings", "text"),
    [
        ({"memory_limit": "8G"}, "write 8GiB or 8GB"),
        ({"memory_limit": "1,5GiB"}, "such as 512MiB"),
        ({"memory_limit": "-1GiB"}, "such as 512MiB"),
        ({"memory_limit": "50%"}, "such as 512MiB"),
        ({"memory_limit": 0}, "greater than 0"),
        ({"device": "gpu"}, "--device .* is 'gpu': it must be auto, cpu, cuda or cuda:N"),
        ({"listen": "http://localhost:1"}, "HOST:PORT"),
        ({"listen": "localhost"}, "HOST:PORT"),
        ({"listen": "localhost:70000"}, "HOST:PORT"),
        ({"lease": "nan"}, "--lease"),
        ({"tenants": "missing.toml"}, "--tenants .* is 'missing.toml'"),
        ({"tls_cert": __file__}, "go together"),
        ({"tls_client_ca": __file__}, "needs --tls-cert"),
        ({"memory": 1}, "memory is no setting"),
    ],
)
def test_bad_settings_are_named(settings, text):
    with pytest.raises(ValueError, match=text):
        read_settings(**settings)


@pytest.mark.parametrize("listen", ["0.0.0.0:1", ":1", "[::]:1", "192.0.2.1:1", "example.test:1"])
def test_beyond_loopback_needs_access_control(listen):
    with pytest.raises(ValueError, match="--allow-anonymous"):
        read_settings(listen=listen)
    assert read_settings(listen=listen, allow_anonymous=True).listen.port == 1
    assert read_settings(listen=listen, tenants=__file__).listen.port == 1


@pytest.mark.parametrize("listen", ["127.0.0.1:1", "127.9.9.9:1", "localhost:1", "[::1]:1", "1", 1])
def test_loopback_needs_none(listen):
    assert read_settings(listen=listen).listen.is_loopback


def test_variables_stand_behind_flags(monkeypatch):
    variables = {
        "LISTEN": "7",
        "LEASE": "5",
        "DEVICE": "CUDA:1",
        "WORK_LIMIT": "2e9",
        "TENANTS": "",
    }
    for name, value in variables.items():
        monkeypatch.setenv(f"OPWIRE_{name}", value)
    settings = read_settings(lease=9)
    assert str(settings.listen) == "127.0.0.1:7"
    assert (settings.lease, settings.device, settings.work_limit) == (9, "cuda:1", 2 * 10**9)


def test_a_containers_limits_are_respected(tmp_path):
    cores, memory = host.usable_cores(tmp_path), host.usable_memory(tmp_path)
    (tmp_path / "cpu.max").write_text("max 100000\n")
    (tmp_path / "memory.max").write_text("max\n")
    assert (host.usable_cores(tmp_path), host.usable_memory(tmp_path)) == (cores, memory)
    (tmp_path / "cpu.max").write_text("50000 100000\n")
    (tmp_path / "memory.max").write_text("1048576\n")
    assert (host.usable_cores(tmp_path), host.usable_memory(tmp_path)) == (1, 1 << 20)
