"""Turns text that people type or save into checked values: tokens, hosts, settings and documents. It does no I/O."""
