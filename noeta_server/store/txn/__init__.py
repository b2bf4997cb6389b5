"""Write transactions: group commit, the rows that a transaction holds, and what it announces."""
