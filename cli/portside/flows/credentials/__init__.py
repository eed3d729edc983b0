"""Gets the secrets of channels, models and tools from the user, and verifies them with their providers."""
