"""The commands that change a sandbox's model, network rules, tool keys, shares and overrides."""
