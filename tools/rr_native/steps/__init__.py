"""The steps of a build: planning them, finding them in the cache, and running them."""
