"""Stand-ins and runners for the tests of rocm_jax. Like the tool, they run on CPython 3.6."""
