"""The Open Inference Protocol (KServe V2): a second front end onto the same pipeline."""
