"""Gets the secrets of channels, models and tools from the user, and verifies them with their providers.

A token is verified in `acquire.ask_until_verified`. It calls `channel_secrets.verify` for a channel, whose adapter in
channels/ makes the request, and `model_facts` for a model. Only its tool can verify a tool key.
`kinds` describes the three kinds of credential, and domain/credentials.py lists those of a sandbox.
"""
