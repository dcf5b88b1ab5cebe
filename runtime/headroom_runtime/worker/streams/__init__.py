"""Event streams and WebSockets: how long they may be silent, and when a drain ends them."""
