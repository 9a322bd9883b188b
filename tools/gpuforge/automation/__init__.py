"""What tasks and sessions are made of. It is the only code that knows invoke or nox, and no tool imports it."""
