"""`report`: what the code costs, before it runs."""
