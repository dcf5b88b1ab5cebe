"""What is being measured: an address, a local service, a compose service or a Deployment."""
