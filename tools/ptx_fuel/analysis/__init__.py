"""What to add to a module, and where, as plain data. Nothing here writes PTX."""
