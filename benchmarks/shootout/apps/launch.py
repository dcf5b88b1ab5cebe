"""Start a server that is a library, not a command: `launch SERVER MODULE PORT`."""

import sys
from importlib import import_module

server, module, host, port = sys.argv[1], sys.argv[2], "127.0.0.1", int(sys.argv[3])
BACKLOG = 4096

if server == "gevent":
    import_module("gevent.monkey").patch_all()
app = import_module(module).app

if server in ("gevent", "gevent-unpatched"):
    pywsgi = import_module("gevent.pywsgi")
    pywsgi.WSGIServer((host, port), app, backlog=BACKLOG, log=None).serve_forever()
elif server == "bjoern":
    import_module("bjoern").run(app, host, port)
elif server == "meinheld":
    meinheld = import_module("meinheld.server")
    meinheld.set_access_logger(None)
    meinheld.set_keepalive(5)
    meinheld.listen((host, port))
    meinheld.run(app)
elif server == "sanic":
    app.run(host, port, single_process=True, access_log=False, motd=False, backlog=BACKLOG)
else:
    sys.exit(f"no such server: {server}")
