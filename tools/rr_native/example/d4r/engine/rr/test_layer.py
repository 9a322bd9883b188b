"""Stand-in: a module that only the replay imports."""

RECORDED_BYTES = 512
