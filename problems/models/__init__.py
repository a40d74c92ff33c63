"""What is done with a solution: predictions, tables and saved files."""
