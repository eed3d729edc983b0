"""One module for each subject. A check yields findings, and writes nothing."""
