"""The proxy that is a sandbox's only way out: an allowlist, and the swap of placeholders for secrets."""
