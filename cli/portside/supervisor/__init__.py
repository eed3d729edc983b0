"""Keeps one sandbox and its proxy alive, and in step with the store."""
