print("a stand-in for Triton")
