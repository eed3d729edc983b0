"""What every use of bubblewrap has in common, whether it runs an agent or an install."""
