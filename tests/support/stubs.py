"""Other services, on threads of the test's own process."""

import threading
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from types import SimpleNamespace

from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def do_GET(self):
        self.body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        call = SimpleNamespace(path=self.path, headers=self.headers, body=self.body)
        call.port = self.client_address[1]
        self.server.calls.append(call)
        with suppress(ConnectionError):
            self.server.answer(self)

    do_POST = do_GET

    def reply(self, status=200, body=b"{}", **headers):
        self.send_response(status)
        for name, value in {"Content_Length": len(body), **headers}.items():
            self.send_header(name.replace("_", "-"), str(value))
        self._headers_buffer.append(b"\r\n" + body)  # in one write, or each reply waits for an ACK
        self.flush_headers()

    def log_message(self, *_):
        pass


class Stub(ThreadingHTTPServer):
    """`answer` takes each request, and may be changed."""

    request_queue_size = 1024

    def __init__(self, answer=Handler.reply):
        super().__init__(("127.0.0.1", 0), Handler)
        self.answer, self.calls, self.closing = answer, [], threading.Event()
        self.host = f"127.0.0.1:{self.server_port}"
        self.url = f"http://{self.host}"
        threading.Thread(target=self.serve_forever, args=[0.02], daemon=True).start()

    def hang(self, request):
        self.closing.wait()
        request.close_connection = True

    def handle_error(self, *_):
        pass

    def __exit__(self, *_):
        self.closing.set()
        self.shutdown()
        self.server_close()


def _plain(attributes):
    return {each.key: getattr(each.value, each.value.WhichOneof("value")) for each in attributes}


class Collector(Stub):
    def __init__(self):
        super().__init__(lambda request: request.reply(body=b""))

    def spans(self):
        return [
            SimpleNamespace(
                name=span.name,
                kind=span.SpanKind.Name(span.kind).removeprefix("SPAN_KIND_"),
                trace=span.trace_id.hex(),
                id=span.span_id.hex(),
                parent=span.parent_span_id.hex(),
                ms=(span.end_time_unix_nano - span.start_time_unix_nano) / 1e6,
                failed=span.status.code == span.status.STATUS_CODE_ERROR,
                has=_plain(span.attributes),
                service=_plain(source.resource.attributes)["service.name"],
            )
            for call in self.calls
            for source in ExportTraceServiceRequest.FromString(call.body).resource_spans
            for scope in source.scope_spans
            for span in scope.spans
        ]
