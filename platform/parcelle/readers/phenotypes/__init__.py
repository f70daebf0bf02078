"""Give each scan its phenotypes. `describe` joins each table (`join`), and merges the results (`merge`)."""
