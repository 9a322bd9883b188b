"""The commands that serve every tool. Each has `parser()` and `main(argv)`, as a tool does."""
