"""Deciding what the checkout should be, from the options and the pin files. Nothing here runs git."""
