"""`onboard`: creates a sandbox in steps that can be resumed."""
