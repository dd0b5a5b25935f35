"""Users' own files: tables, arrays, image folders, and the networks that their code builds."""
