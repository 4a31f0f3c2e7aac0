"""Who is calling: tenants, tokens and TLS."""
