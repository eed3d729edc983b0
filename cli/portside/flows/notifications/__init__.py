"""Sends the owner a notice when a run ends, and keeps the choice of channels that carry notices."""
