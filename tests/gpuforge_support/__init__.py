"""Builders for the tests of the frame and of the whole product."""
