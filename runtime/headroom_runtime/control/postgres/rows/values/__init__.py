"""SQL expressions that give a column its value in row number `n`, the same each time."""
