"""The text that Portside itself sends to a chat. This package does no I/O."""
