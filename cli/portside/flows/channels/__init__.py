"""`channels`: adds, changes and removes a sandbox's channels, and invites people to them."""
