"""Which items each batch takes: cursors, permutations, weights and their seeds."""
