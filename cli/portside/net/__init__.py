"""Networking that knows nothing of sandboxes: the HTTP client, the user's proxy, and bounded servers and relays."""
