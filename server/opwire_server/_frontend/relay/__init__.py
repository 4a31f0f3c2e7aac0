"""A gRPC port in a process of its own, for a protocol whose messages are large.

gRPC copies each message whole and holds the GIL meanwhile, which would stop every thread of the
server. So the relay process owns the port, and passes messages on in small pieces. It decides
nothing: the server says when to read, what to write, and how each RPC ends.
"""
