"""`describe` and `apply`: keeps sandboxes in one YAML file, the fleet file.

A spec is what the file says of one sandbox. `describe` makes one from the store, and `reader` from the file. `diff`
compares two, and `target` makes a sandbox match one. A location is the keys and indexes that lead to a value of the
file. A trial runs `target` with no provider and nothing stored, so that its guards refuse before anything changes.
"""
