"""Scripts that run inside the sandbox, on Hermes's Python. They import no Portside code.

They load each other with `runpy`, and read their settings from guest-config.json. Installed cache folders and images
refer to prelude.py and command.py by path, so those two must keep their names.
"""
