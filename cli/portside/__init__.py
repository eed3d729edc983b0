"""Run a chat agent in a sandbox and connect it to your messaging apps."""

__version__ = "0.4.0.dev0"
