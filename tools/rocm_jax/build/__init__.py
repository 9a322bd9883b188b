"""Planning a build, checking that it can succeed, and carrying it out."""
