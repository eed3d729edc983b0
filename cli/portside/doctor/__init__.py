"""Finds out why a bot is silent. A check reports findings, and a finding may carry a fix that `--fix` applies."""
