"""AMD GPU targets, and the file formats that hold code for them."""
