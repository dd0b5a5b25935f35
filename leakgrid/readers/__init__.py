"""Users' files as labelled rows: tables, arrays, image folders and Python code."""
