"""The HTTP client, which is built on requests, and the lookup of credentials."""
