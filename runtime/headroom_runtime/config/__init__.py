"""What is read from files at the start: secrets, the objective, and the servers' own files."""
