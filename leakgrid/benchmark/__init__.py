"""From a grid file to cells, stages and records."""
