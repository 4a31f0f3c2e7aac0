// Doubles the size of a 2x2 image. Reads OPWIRE_ADDRESS and OPWIRE_TOKEN.
import { fileURLToPath } from "node:url";
import grpc from "@grpc/grpc-js";
import { loadSync } from "@grpc/proto-loader";

const protos = fileURLToPath(new URL("../../protos", import.meta.url));
const definition = loadSync("opwire/v1/service.proto", { includeDirs: [protos], longs: Number });
const { OpwireService } = grpc.loadPackageDefinition(definition).opwire.v1;

const { OPWIRE_ADDRESS, OPWIRE_TOKEN } = process.env;
const client = new OpwireService(
  OPWIRE_ADDRESS || "localhost:50051",
  grpc.credentials.createInsecure(),
);
const metadata = new grpc.Metadata();
if (OPWIRE_TOKEN) metadata.set("authorization", `Bearer ${OPWIRE_TOKEN}`);

const image = new Float32Array([0, 4, 8, 12]);
const request = {
  program: {
    inputs: [{ name: "image", type: { dtype: "DATA_TYPE_FLOAT32", shape: [1, 1, 2, 2] } }],
    nodes: [{ inputs: { x: "image" }, outputs: ["large"], resize: { size: { height: 4, width: 4 } } }],
    results: [{ name: "large" }],
  },
  data: [Buffer.from(image.buffer)],
};

client.Execute(request, metadata, { deadline: Date.now() + 120_000 }, (error, response) => {
  client.close();
  if (error) {
    console.error(error.message);
    process.exitCode = 1;
    return;
  }
  // Copied first: a reply's bytes may not be aligned for floats.
  const values = new Float32Array(Uint8Array.from(response.data[0]).buffer);
  console.log(JSON.stringify({ shape: response.outputs[0].type.shape, values: [...values] }));
});
