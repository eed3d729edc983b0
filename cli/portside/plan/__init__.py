"""The messaging plan, the channel manifests that it is compiled from, and changes to it. This package does no I/O."""
