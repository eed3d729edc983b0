"""Backs a sandbox up to one archive, and restores it. docs/backups.md describes the format."""
