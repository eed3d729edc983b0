"""Compiles a stored sandbox into the `LaunchSpec` that an engine runs and the `ProxyPolicy` that the proxy enforces.

Start at `build.py`. It joins the allowed hosts and credentials of `channel_setup`, `model_setup` and `tool_keys`.
"""
