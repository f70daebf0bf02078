"""One plain function per command: also the Python API."""
