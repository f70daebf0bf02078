"""What `parcelle inspect` finds in a corpus."""
