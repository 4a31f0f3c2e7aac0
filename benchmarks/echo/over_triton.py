"""An identity model, through tritonclient's gRPC client."""

from tritonclient.grpc import InferenceServerClient, InferInput

from benchmarks.echo import Bytes, Echo


def connect(address: str) -> Echo:
    client = InferenceServerClient(address)

    def echo(payload: Bytes) -> Bytes:
        x = InferInput("x", list(payload.shape), "UINT8").set_data_from_numpy(payload)
        reply: Bytes = client.infer("identity", [x]).as_numpy("y")
        return reply

    return echo
