"""An incremental, parallel build of d4r's native Ray Reconstruction model, from the user's DLL or from a capture."""
