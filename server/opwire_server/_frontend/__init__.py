"""One adapter for each protocol. Each only translates to and from the pipeline."""
