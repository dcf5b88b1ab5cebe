"""`headroom scenario`: from an API's description to a locustfile that is known to work."""
