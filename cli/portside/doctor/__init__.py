"""Says why a bot is silent, and brings other tools' installs across."""
