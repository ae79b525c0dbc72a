"""From a file to a table of named cells, and from cells to numbers and dates."""
