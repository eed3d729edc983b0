"""Short-lived processes that a command or a supervisor starts. Nothing imports these modules."""
