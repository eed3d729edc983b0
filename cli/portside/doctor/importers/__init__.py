"""One module or folder for each legacy source, holding an `IMPORTER`. Nothing outside reads a legacy field."""
