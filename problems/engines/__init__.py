"""Ways to reach a solution. Each ends in the same polish and certificate."""
