"""Judging wheels, libraries and installed packages: which GPUs they run on, and whether their tags are true."""
