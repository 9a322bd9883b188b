"""The PTX that carries out a plan."""
