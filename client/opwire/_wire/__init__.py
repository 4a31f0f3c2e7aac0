"""The wire format, which the client and the server share."""
