"""The ways in: what `tasks.py`, `noxfile.py` and the `gpuforge` command are made of. No tool imports this."""
