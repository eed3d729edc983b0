"""One archive of a sandbox, and the way back from it. docs/backups.md describes the format."""
