"""Stand-ins for the chat providers and the model, and the proxy through which they are reached."""
