"""The PTX front end: tokens, statements, functions, control flow and loops. It knows nothing of fuel."""
