"""Gets a request to a server and its reply back: channels, routing, retries and leases."""
