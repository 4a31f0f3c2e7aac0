"""The files of a server that uses TLS."""

from tests.cluster import programs
from tests.tenancy.certificates import Authority


class Certificates:
    """The certificate has only the given name: no IP address. Clients may show it too."""

    def __init__(self, folder, name):
        authority = Authority(f"the authority of {name}")
        identity = authority.issue(name)
        self.ca, self.cert, self.key = folder / "ca.crt", folder / "tls.crt", folder / "tls.key"
        self.client_pems = authority.cert, identity.key, identity.cert
        for path, pem in zip((self.ca, self.key, self.cert), self.client_pems, strict=True):
            path.write_bytes(pem)
        self.flags = ["--tls-cert", self.cert, "--tls-key", self.key]


def follow_recipe(folder, server):
    """Runs the guide's commands for an authority, a client, and a "server" or "replicas"."""
    for subject in "opwire authority", f"opwire {server}", "vision":
        command = programs.documented("deployment.md", f"/CN={subject}")
        programs.run("sh", "-ec", command, cwd=folder)
