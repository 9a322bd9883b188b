"""One module for each command. `ptx-fuel --help` imports them all, so each imports its heavy parts in `main`."""
