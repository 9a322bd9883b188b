"""Reading, auditing, repairing and publishing wheels."""
