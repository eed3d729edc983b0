"""The messaging plan and all that can be worked out from it. No I/O, prompt or clock."""
