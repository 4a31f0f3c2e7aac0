"""The commands for those who run a server: `opwire calls`, `cancel`, `tenants`, `free`, `top`."""
