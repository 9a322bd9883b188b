"""The DLL, the capture and the checkout: what they hold, and whether a build can start from them."""
