// Checks the spec of the Kubernetes object on standard input against its schema.
import {readFileSync} from "node:fs";

const {apiVersion, kind, spec} = JSON.parse(readFileSync(0));
const project = apiVersion.startsWith("cert-manager") ? "cert-manager" : "prometheus-operator";
const {[kind]: Model} = await import(`@kubernetes-models/${project}/${apiVersion}/${kind}`);

// The models let unknown fields pass. A field that their check never reads is such a one.
const unread = new Set();

function watched(value, path) {
  if (typeof value !== "object" || value === null) return value;
  for (const key of Object.keys(value)) {
    unread.add(`${path}.${key}`);
    value[key] = watched(value[key], `${path}.${key}`);
  }
  return new Proxy(value, {
    get(target, key) {
      unread.delete(`${path}.${String(key)}`);
      return target[key];
    },
  });
}

const model = new Model();
model.spec = watched(spec, "spec");
model.validate();
if (unread.size) throw new Error(`${kind} has unknown fields: ${[...unread].join(", ")}`);
