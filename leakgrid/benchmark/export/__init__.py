"""`leakgrid export`: a measured model as a file that can be served."""
