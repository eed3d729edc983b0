"""`agents prune` and `uninstall`. They delete only what Portside is known to have made, and follow no link."""
