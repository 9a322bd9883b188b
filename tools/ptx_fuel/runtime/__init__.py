"""What needs a GPU: launching one metered kernel, and counting the launches of a whole program."""
