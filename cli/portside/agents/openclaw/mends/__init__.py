"""One module for each channel whose plugin is changed as it is installed, named by the channel's id.

Its `mend` is given the folder that holds `extension/` and its `node_modules/`. Any edit to a module here gives that
plugin a new folder in the cache, so every user downloads it again.
"""
