"""One row for each defense: its accuracy, its epsilon, and the worst that any attack found."""
