"""Tenants for tests. Each one's token follows from its name."""

import hashlib

import opwire


def token(name):
    return f"secret-of-{name}"


def digest(text):
    return hashlib.sha256(text.encode()).hexdigest()


def tenants_file(**tenants):
    """The text for `name="further lines"`."""
    return "".join(
        f'[tenants.{name}]\ntoken_sha256 = "{digest(token(name))}"\n{lines}\n'
        for name, lines in tenants.items()
    )


def replace_file(path, content):
    """In one step, so that a server never reads half of it."""
    draft = path.with_suffix(".draft")
    draft.write_bytes(content if isinstance(content, bytes) else content.encode())
    return draft.replace(path)


def connect(server, name, **options):
    return opwire.Client(server.address, token(name), **options)
