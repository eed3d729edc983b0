"""One module for each subject. A check yields findings, and writes nothing.

Imports are most of `doctor`'s time. So a fix imports its flow only when it runs, and a check imports the code of an
optional feature only for a sandbox that has it.
"""
