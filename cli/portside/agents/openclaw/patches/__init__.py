"""One module for each channel whose plugin is changed as it is installed, named by the channel's id.

Its `apply` is given the folder that holds `extension/` and its `node_modules/`. When a patch changes what
it writes, raise the channel's revision in plugins.py, so that every user gets the plugin again.
"""
