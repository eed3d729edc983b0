"""A command's side of the supervisor: starting it, asking for its status, and having it apply a change."""
