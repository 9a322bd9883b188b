"""What `report` and `diff` show: the static costs of a source, a run, and how two runs differ."""
