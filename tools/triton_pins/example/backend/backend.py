TARGET = "gfx942"
