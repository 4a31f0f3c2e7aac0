"""Runs a pod's container as a local process, and probes it as a kubelet would."""

import base64
import re

import grpc
from grpc_health.v1 import health_pb2, health_pb2_grpc

from tests.cluster.fleet import new_host
from tests.support.servers import ServerProcess


class Pod:
    """Only these differ from the spec: the device, the paths, and the addresses, all loopback."""

    def __init__(self, spec, root, read_secret):
        """Volumes go under `root`. `read_secret` gives the data of a Secret, by its name."""
        self.ip = new_host()
        (self.container,) = spec["containers"]
        self._root = root
        self._mount(spec["volumes"], read_secret)
        variables = {entry["name"]: self._value(entry) for entry in self.container["env"]}
        arguments = [self._localized(flag, variables) for flag in self.container["args"]]
        # Emptied, so that the defaults of tests cannot stand in for a flag that the chart forgot.
        self.server = ServerProcess(*arguments, OPWIRE_LISTEN="", OPWIRE_DEVICE="", **variables)

    def address(self, port_name):
        ports = {port["name"]: port["containerPort"] for port in self.container["ports"]}
        return f"{self.ip}:{ports[port_name]}"

    def passes(self, probe):
        """None if nothing answers."""
        settings = self.container[probe]
        request = health_pb2.HealthCheckRequest(service=settings["grpc"].get("service"))
        address = f"{self.ip}:{settings['grpc']['port']}"
        with grpc.insecure_channel(address, [("grpc.enable_http_proxy", 0)]) as channel:
            try:
                check = health_pb2_grpc.HealthStub(channel).Check
                reply = check(request, timeout=settings["timeoutSeconds"])
            except grpc.RpcError:
                return None
        return reply.status == reply.SERVING

    def _mount(self, volumes, read_secret):
        secrets = {volume["name"]: volume["secret"] for volume in volumes if "secret" in volume}
        for mount in self.container["volumeMounts"]:
            folder = self._root / mount["mountPath"].lstrip("/")
            folder.mkdir(parents=True)
            if secret := secrets.get(mount["name"]):
                for name, content in read_secret(secret["secretName"]).items():
                    (folder / name).write_bytes(base64.b64decode(content))

    def _value(self, variable):
        if "value" in variable:
            return variable["value"]
        return {"status.podIP": self.ip}[variable["valueFrom"]["fieldRef"]["fieldPath"]]

    def _localized(self, flag, variables):
        flag = re.sub(r"\$\((\w+)\)", lambda reference: variables[reference[1]], flag)
        flag = flag.replace("--device=cuda", "--device=cpu").replace("=/", f"={self._root}/")
        flag = flag.replace("=0.0.0.0:", f"={self.ip}:")
        assert "listen=" not in flag or f"={self.ip}:" in flag, f"{flag} would leave loopback"
        return flag
