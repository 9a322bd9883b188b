"""Reading a git checkout without trusting it: its index, attributes and configuration play no part."""
