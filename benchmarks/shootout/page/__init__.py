"""Draw the page and its charts from a results file."""
