"""Privacy statistics as pure NumPy and SciPy functions, for people who bring their own numbers."""
