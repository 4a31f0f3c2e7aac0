apiVersion: v2
name: opwire
description: Tensor operators on shared GPUs, over gRPC
version: 0.1.0
appVersion: "0.1.0"
kubeVersion: ">=1.30.0-0" # For the sleep before a pod stops.
