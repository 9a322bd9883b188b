"""What all five tools use. It imports only the standard library, runs on CPython 3.6, and travels in the zipapp."""
