"""Stand-ins for the tests of triton_pins: real git repositories, and a loopback server for them."""
