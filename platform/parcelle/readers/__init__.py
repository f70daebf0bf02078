"""Read users' files: scans, images and tables of people.

`workflows.ingest` is one pipeline over the frozen records in `records`, and the packages list in its order:

- `find` lists the scans in a source, from names and sidecars alone.
- `formats` turns one file into a grid of numbers, or into a table of text.
- `images` is one more source: it finds fMRIPrep's runs, and averages their voxels by region.
- `phenotypes` joins tables of people to the scans.
- `write` reads each scan, stores it in a shard, and commits the corpus's new index.
"""
