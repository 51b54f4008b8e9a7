"""What turns the user's calls into the nodes of a graph."""
