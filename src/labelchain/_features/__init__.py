"""Tables, text and kernels as numbers."""
