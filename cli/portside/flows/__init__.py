"""What each command does, as steps that are safe to run twice. A flow gets a prompter, and never touches the terminal.

The subpackages import downward, in this order: one for each group of commands, `notifications`, `deploy`,
`credentials` and `core`.
"""
