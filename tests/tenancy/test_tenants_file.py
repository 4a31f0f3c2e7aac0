from pathlib import Path

import pytest

from opwire_server._auth.tenants import Tenant, parse_tenants
from opwire_server._errors import StartError
from tests.support.servers import running
from tests.tenancy.team import digest, replace_file, tenants_file, token

SAMPLE = Path(__file__).with_name("tenants-v1.toml").read_text()
EXPECTED = {
    digest(token("vision")): Tenant("vision", 4 << 30, 3),
    digest(token("ci")): Tenant("ci", 500_000_000, 0.5),
    digest(token("ci-next")): Tenant("ci", 500_000_000, 0.5),
    digest(token("ann")): Tenant("ann@example.org", None, 1),
}
VISION = digest(token("vision"))
SPELLINGS = {
    "as it is": SAMPLE,
    "from Notepad": "\ufeff" + SAMPLE.replace("\n", "\r\n"),
    "no last newline": SAMPLE.strip(),
    "upper-case digest": SAMPLE.replace(VISION, VISION.upper()),
    "padded digest": SAMPLE.replace(VISION, f" {VISION} "),
    "Kubernetes size": SAMPLE.replace("4GiB", "4Gi"),
    "loose size": SAMPLE.replace("4GiB", "4096 mib"),
    "quoted weight": SAMPLE.replace("weight = 3", 'weight = "3"'),
}


@pytest.mark.parametrize("spelling", SPELLINGS)
def test_the_sample_reads_the_same_however_it_was_saved(spelling):
    assert parse_tenants(SPELLINGS[spelling].encode()) == EXPECTED


@pytest.mark.parametrize(
    ("line", "admin"),
    [
        ("", False),
        ("admin = true", True),
        ("admin = false", False),
        ('admin = "true"', True),
        ('admin = "false"', False),
        ("# admin = true", False),
    ],
)
def test_only_a_tenant_that_says_so_is_an_admin(line, admin):
    tenants = parse_tenants(tenants_file(ops=line, admin="").encode()).values()
    assert {tenant.name: tenant.admin for tenant in tenants} == {"ops": admin, "admin": False}


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (tenants_file(ann="wieght = 2"), r"tenants\.ann\.wieght is an unknown key"),
        (SAMPLE.replace("[tenants.ci", "[tenant.ci"), "tenant is an unknown key"),
        ("[tenants.ann]\nweight = 2", r"tenants\.ann\.token_sha256 is missing"),
        ("", "tenants is missing"),
        (tenants_file(ann='memory = "4G"'), r"tenants\.ann\.memory.*4GiB or 4GB"),
        (tenants_file(ann="memory = 4GiB"), "line 3"),
        (tenants_file(ann="memory = 0"), r"tenants\.ann\.memory"),
        (tenants_file(ann='admin = ["bob"]'), r"tenants\.ann\.admin: .*boolean"),
        (tenants_file(ann="Admin = true"), r"tenants\.ann\.Admin is an unknown key.*and admin"),
        (f"admin = true\n{SAMPLE}", "^admin is an unknown key"),
        (tenants_file(ann="weight = 0"), r"tenants\.ann\.weight"),
        (tenants_file(ann="weight = nan"), r"tenants\.ann\.weight"),
        (SAMPLE.replace(VISION, digest(token("ci"))), "vision and ci have the same token"),
        (SAMPLE.replace(VISION, digest("")), "an empty token"),
        (SAMPLE.replace("ann@", "ann "), "the tenant name 'ann example.org' must be"),
    ],
    ids=lambda value: value[-24:],
)
def test_a_mistake_is_named(content, message):
    with pytest.raises(ValueError, match=message):
        parse_tenants(content.encode())


def test_another_encoding_is_named():
    with pytest.raises(ValueError, match="not UTF-8"):
        parse_tenants(SAMPLE.encode("utf-16"))


@pytest.mark.parametrize("line", ['token_sha256 = "{}"', 'token = "{}"', "token_sha256 = {}"])
def test_a_token_pasted_into_the_file_stops_the_start_and_is_not_repeated(tmp_path, line):
    file = replace_file(tmp_path / "tenants.toml", f"[tenants.ann]\n{line.format('opw_hidden')}")
    with pytest.raises(StartError, match=r"tenants\.toml") as caught, running(tenants=file):
        pass
    assert "opw_hidden" not in str(caught.value)
