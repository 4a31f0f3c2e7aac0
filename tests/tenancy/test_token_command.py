"""What `opwire-server token` prints can be pasted, also for a tenant that exists."""

import re

import pytest

from opwire_server import _cli
from opwire_server._auth.tenants import parse_tenants
from tests.tenancy.team import digest, replace_file, tenants_file, token


def new_token(capsys, *arguments):
    """Returns (the token, all that was printed)."""
    with pytest.raises(SystemExit, match="0"):
        _cli.main(list(map(str, arguments)))
    printed = capsys.readouterr().out
    return re.search(r"opw_\S+", printed)[0], printed


def owners(content):
    return {known: tenant.name for known, tenant in parse_tenants(content.encode()).items()}


def test_without_the_file_it_shows_how_to_add_a_second_token(capsys):
    secret, printed = new_token(capsys, "token", "ann")
    line = re.search(r"token_sha256 = \[.*\]", printed)[0]
    line = re.sub("<.*>", digest("first"), line)
    assert owners(f"[tenants.ann]\n{line}") == {digest("first"): "ann", digest(secret): "ann"}


@pytest.mark.parametrize("given", ["before", "after", "as a variable"])
def test_with_the_file_it_prints_the_line_to_replace(capsys, tmp_path, monkeypatch, given):
    content = tenants_file(ann="weight = 2", bob="")
    file = replace_file(tmp_path / "tenants.toml", content)
    arguments = {
        "before": ["--tenants", file, "token", "ann"],
        "after": ["token", "ann", "--tenants", file],
    }
    monkeypatch.setenv("OPWIRE_TENANTS", "" if given in arguments else str(file))
    secret, printed = new_token(capsys, *arguments.get(given, ["token", "ann"]))
    edited = re.sub("token_sha256.*", printed.splitlines()[-1], content, count=1)
    assert owners(edited) == {**owners(content), digest(secret): "ann"}
    assert digest(token("bob")) not in printed


@pytest.mark.parametrize("content", [None, "", tenants_file(bob="")])
def test_a_file_without_the_tenant_gets_a_whole_entry(capsys, tmp_path, content):
    file = tmp_path / "tenants.toml"
    if content is not None:
        file.write_text(content)
    secret, printed = new_token(capsys, "--tenants", file, "token", "ann")
    assert owners(printed[printed.index("[tenants.") :]) == {digest(secret): "ann"}


@pytest.mark.parametrize("flags", [[], ["--admin"]])
def test_an_entry_is_an_admins_only_if_that_was_asked_for(capsys, flags):
    _, printed = new_token(capsys, "token", "ops", *flags)
    (tenant,) = parse_tenants(printed[printed.index("[tenants.") :].encode()).values()
    assert tenant.admin == bool(flags)
    assert "admin = true" in printed


def test_a_tenant_that_exists_is_told_the_line_that_makes_it_an_admin(capsys, tmp_path):
    file = replace_file(tmp_path / "tenants.toml", tenants_file(ops=""))
    secret, printed = new_token(capsys, "token", "ops", "--admin", "--tenants", file)
    lines = re.findall(r"^\w+ = .*", printed, re.MULTILINE)
    tenants = parse_tenants("\n".join(["[tenants.ops]", *lines]).encode())
    assert tenants[digest(secret)].admin


@pytest.mark.parametrize(
    "content", [tenants_file(ann="") * 2, tenants_file(ann=f'token_sha256 = "{digest("next")}"')]
)
def test_an_entry_that_was_pasted_twice_is_explained(content):
    with pytest.raises(ValueError, match=r"line \d.*token_sha256 = \["):
        parse_tenants(content.encode())
