"""Stand-in sites and a serial build, for the tests and the benchmark of rr_native."""
