"""Compiles a stored sandbox into the `LaunchSpec` that an engine runs and the `ProxyPolicy` that the proxy enforces."""
