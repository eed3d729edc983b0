"""The data that Portside stores about a sandbox, and the rules that hold for it. This package does no I/O."""
