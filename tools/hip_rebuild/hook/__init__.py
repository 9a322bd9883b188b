"""The hook that lets the target's Triton build without a compiler: its files, and the commands that manage it."""
