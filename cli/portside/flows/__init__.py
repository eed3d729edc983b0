"""Onboard, rebuild, change: ordered steps, each safe to run twice, handed a prompter."""
