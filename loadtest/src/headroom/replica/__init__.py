"""What is being measured: the service, and one replica of it as it will be deployed."""
