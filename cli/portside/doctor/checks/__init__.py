"""One module for each subject. A check yields findings, and writes nothing.

A fix imports its flow only when it runs, since imports are most of `doctor`'s time.
"""
