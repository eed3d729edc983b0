"""`dashboard`: serves the agent's web UI on the host's loopback, behind a login link."""
