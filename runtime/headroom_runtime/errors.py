"""The two ways in which `serve` ends badly."""


class ConfigError(Exception):
    """Nothing was started, because of something the user can fix. Exit status 2."""


class ServiceError(Exception):
    """A process cannot be kept up. Exit status 1."""
