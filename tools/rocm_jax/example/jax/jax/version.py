_version = "0.6.0"
