"""moto's S3 server on loopback, failing a seeded share of requests. It prints its port.

The bucket `no-conditions` rejects conditional writes, `blind` ignores the conditions, and
`no-deletes` denies deletes.
"""

import logging
import random
import sys

from moto.server import DomainDispatcherApplication, create_backend_app
from werkzeug.serving import make_server


def refuse(environ, respond, status, code=None):
    environ["wsgi.input"].read(int(environ.get("CONTENT_LENGTH") or 0))
    body = f"<Error><Code>{code}</Code><Message>{code}</Message></Error>".encode() if code else b""
    respond(status, [("Content-Length", str(len(body)))])
    return [body]


if __name__ == "__main__":
    moto, rng, failures = DomainDispatcherApplication(create_backend_app), random.Random(0), []

    def flaky(environ, respond):
        if environ["PATH_INFO"] == "/failures":
            respond("200 OK", [])
            return [str(len(failures)).encode()]
        bucket, method = environ["PATH_INFO"].split("/")[1], environ["REQUEST_METHOD"]
        conditions = (
            {"HTTP_IF_MATCH", "HTTP_IF_NONE_MATCH"} & set(environ) if method == "PUT" else ()
        )
        if bucket == "no-conditions" and conditions:
            return refuse(environ, respond, "501 Not Implemented", "NotImplemented")
        if bucket == "no-deletes" and (method == "DELETE" or environ["QUERY_STRING"] == "delete"):
            return refuse(environ, respond, "403 Forbidden", "AccessDenied")
        for name in conditions if bucket == "blind" else ():
            del environ[name]
        if rng.random() >= float(sys.argv[1]):
            return moto(environ, respond)
        failures.append(rng.choice(["500 Internal Server Error", "503 Slow Down"]))
        return refuse(environ, respond, failures[-1])

    logging.disable(logging.INFO)
    server = make_server("127.0.0.1", 0, flaky, threaded=True)
    print(server.server_port, flush=True)
    server.serve_forever()
