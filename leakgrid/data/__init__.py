"""The data sets of a grid: shipped, downloaded, or a user's own."""
