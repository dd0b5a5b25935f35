"""The networks that leakgrid builds and trains."""
