"""A throw-away authority, with a certificate for a server."""

import trustme


class Certificates:
    """The server's certificate has only the given name: no IP address."""

    def __init__(self, folder, name):
        authority = trustme.CA()
        issued = authority.issue_cert(name)
        self.ca, self.cert, self.key = folder / "ca.crt", folder / "tls.crt", folder / "tls.key"
        authority.cert_pem.write_to_path(self.ca)
        issued.cert_chain_pems[0].write_to_path(self.cert)
        issued.private_key_pem.write_to_path(self.key)
        self.flags = ["--tls-cert", self.cert, "--tls-key", self.key]
        self.client_pems = [path.read_bytes() for path in (self.ca, self.key, self.cert)]
