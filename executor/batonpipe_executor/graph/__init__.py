"""The graph as the user wrote it, and the contracts of operators, datasets and sources."""
