"""An incremental, parallel build of the native stages of d4r's Ray Reconstruction model."""
