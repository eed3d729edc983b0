"""One module for each measure, found by name. Its `measure(world, rounds)` yields figures."""
