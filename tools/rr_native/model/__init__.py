"""A model folder: its manifest, its shaders, checking it and publishing it."""
