"""The meter: what each instruction costs, where to count it, and the PTX that does."""
