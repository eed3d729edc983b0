"""`channels` and `groups`: adds, changes and removes a sandbox's channels, and admits people and groups to them."""
