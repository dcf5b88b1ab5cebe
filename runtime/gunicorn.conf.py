"""gunicorn's settings. A line of your own, further down, overrides the runtime's."""

from headroom_runtime.worker.base import gunicorn_settings

# The app, the workers, the socket and the timeouts, which follow from docs/settings.md.
globals().update(gunicorn_settings())
control_socket_disable = True

# nginx enforces the limits on a request's head. These let through whatever it does.
limit_request_line = 0
limit_request_field_size = 32768
limit_request_fields = 32768
# gunicorn believes a unix socket's peer, so it may read only what nginx always overwrites.
secure_scheme_headers = {"X-FORWARDED-PROTO": "https"}
forwarder_headers = ""
# nginx decides whether a name may have an underscore, and the workers drop look-alikes of its own.
header_map = "dangerous"
