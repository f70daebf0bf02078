"""Store the scans that were found. `shards` drives the work, and `commit` ends it.

Each file is read (`outline`), turned to agree with its atlas's other scans (`layout`), and correlated (`conversion`).
"""
