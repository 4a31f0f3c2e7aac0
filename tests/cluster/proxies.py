"""Real nginx and haproxy processes on loopback, with the settings of docs/deployment.md."""

import contextlib
import os
import socket
import subprocess
import tempfile
from pathlib import Path

import opwire
from tests.cluster import programs
from tests.cluster.certificates import Certificates
from tests.cluster.fleet import free_port
from tests.support.servers import wait_until

_NAME = "opwire.test"
_DOCUMENTED_SERVER = "127.0.0.1:50051"
# What nginx.conf has around the documented block. The paths keep nginx inside its own folder.
_NGINX_FILE = """
daemon off; master_process off; pid nginx.pid;
events {{}}
http {{
    access_log off;
    client_body_temp_path body; proxy_temp_path proxy; fastcgi_temp_path fastcgi;
    uwsgi_temp_path uwsgi; scgi_temp_path scgi;
    {}
}}
"""


class Proxy(contextlib.AbstractContextManager):
    """Only the addresses and the paths of files differ from the page, unless `changes` has more.

    It maps a part of the documented text to its replacement.
    """

    def __init__(self, server_address, changes=None):
        programs.require(self.program)
        self._resources = contextlib.ExitStack()
        self.folder = Path(self._resources.enter_context(tempfile.TemporaryDirectory()))
        self.certificates = Certificates(self.folder, _NAME)
        self.tls = opwire.TLS(ca=self.certificates.ca, server_name=_NAME)
        self.port = free_port()
        self.address = f"127.0.0.1:{self.port}"
        self.settings = programs.documented("deployment.md", self.words)
        changes = {**(changes or {}), _DOCUMENTED_SERVER: server_address, **self.local_changes()}
        for old, new in changes.items():
            assert old in self.settings, f"the settings for {self.program} do not have {old!r}"
            self.settings = self.settings.replace(old, new)

    def __enter__(self):
        with self._resources as resources:
            log = resources.enter_context((self.folder / "log").open("w"))
            environment = programs.environment(LD_LIBRARY_PATH=programs.debian_libraries())
            process = subprocess.Popen(self.command(), env=environment, stdout=log, stderr=log)
            resources.enter_context(process)
            resources.callback(process.kill)

            def listening():
                assert process.poll() is None, (self.folder / "log").read_text()
                with socket.socket() as probe:
                    return probe.connect_ex(("127.0.0.1", self.port)) == 0

            wait_until(listening)
            self._resources = resources.pop_all()
        return self

    def __exit__(self, *exception):
        self._resources.close()

    def client(self, token, **options):
        return opwire.Client(self.address, token, self.tls, **options)


class Nginx(Proxy):
    program, words = "nginx", "grpc_pass"

    def local_changes(self):
        return {"listen 443": f"listen {self.address}", "/etc/opwire": os.fspath(self.folder)}

    def command(self):
        (self.folder / "nginx.conf").write_text(_NGINX_FILE.format(self.settings))
        return ["nginx", "-e", "stderr", "-p", self.folder, "-c", "nginx.conf"]


class Haproxy(Proxy):
    program, words = "haproxy", "default_backend"

    def local_changes(self):
        return {"bind :443": f"bind {self.address}", "/etc/opwire": os.fspath(self.folder)}

    def command(self):
        pems = self.certificates.cert.read_bytes() + self.certificates.key.read_bytes()
        (self.folder / "tls.pem").write_bytes(pems)
        (self.folder / "haproxy.cfg").write_text(self.settings)
        return ["haproxy", "-db", "-f", self.folder / "haproxy.cfg"]
