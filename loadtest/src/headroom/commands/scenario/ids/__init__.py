"""Gets real ids from the API's own calls."""
