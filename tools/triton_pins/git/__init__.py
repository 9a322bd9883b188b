"""Running git: origins, the mirror, history, submodules, and the commits that go on top of the pin."""
