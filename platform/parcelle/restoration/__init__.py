"""What is done with a restorer: restoring scans, and scoring how well that works."""
