"""The commands. Each is loaded only when it is asked for, and is given the plan and the checkout's record, if any."""
