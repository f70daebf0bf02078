"""List the scans in a folder, a file, a scans table or a list of arrays. Start at `sources`."""
