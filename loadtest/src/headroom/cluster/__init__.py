"""The only code that knows Kubernetes. It all goes through kubectl."""
