"""Changes a sandbox's settings other than its channels, such as its models, network rules, tools and limits."""
