"""What Portside promises on every engine. `scripts/test --engine X` chooses one, and bubblewrap is the default."""
