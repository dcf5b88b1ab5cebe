"""Start a server that is a library, not a command: `launch SERVER MODULE PORT|SOCKET`."""

import sys
from importlib import import_module

server, module, place = sys.argv[1:]
if server == "gevent":
    import_module("gevent.monkey").patch_all()
app = import_module(module).app

socket = import_module("socket")  # only now, as gevent may have patched it
if place.isdecimal():
    listener = socket.create_server(("127.0.0.1", int(place)), backlog=4096)
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
else:
    listener = socket.create_server(place, family=socket.AF_UNIX, backlog=4096)

if server in ("gevent", "gevent-unpatched"):
    cooperative = import_module("gevent.socket").socket(listener.family, fileno=listener.detach())
    import_module("gevent.pywsgi").WSGIServer(cooperative, app, log=None).serve_forever()
elif server == "bjoern":
    import_module("bjoern").server_run(listener, app)
elif server == "meinheld":
    meinheld = import_module("meinheld.server")
    meinheld.set_access_logger(None)
    meinheld.set_keepalive(5)
    meinheld.listen(socket_fd=listener.fileno())
    meinheld.run(app)
elif server == "sanic":
    app.run(sock=listener, single_process=True, access_log=False, motd=False, backlog=4096)
else:
    sys.exit(f"no such server: {server}")
