"""Backs a sandbox up to one archive, and restores it. docs/reference/backup-format.md describes the format."""
