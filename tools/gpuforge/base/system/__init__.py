"""The details of the system behind console, processes and digests: streams, pipes, signals and the hash itself."""
