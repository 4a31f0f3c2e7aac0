"""Operators and the devices that run them. Private, and unaware of gRPC."""
