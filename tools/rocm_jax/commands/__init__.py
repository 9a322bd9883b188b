"""One module for each subcommand, with a `run(options)`. Each imports what is slow only once it has work to do."""
