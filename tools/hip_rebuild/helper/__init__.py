"""Building a driver helper for Windows from a pinned wheel: `request` decides, `build` does, `command` publishes."""
