"""Short-lived processes that `portside.spawn` starts. Each module's `main` takes the keys of its payload."""
