"""What each column of a table is: worked out once, kept with the pool, and used for every sheet."""
