"""From the bytes of one file to a grid of numbers (`files`) or a table of text (`tables`)."""
