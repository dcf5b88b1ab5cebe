"""Fill any schema with made-up rows. The catalogue says what fits, and the server makes them."""
