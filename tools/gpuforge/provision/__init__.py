"""Pinned downloads, toolchains, interpreters and environments."""
