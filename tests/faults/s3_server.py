"""moto's S3 server on loopback, failing a seeded share of requests. It prints its port."""

import logging
import random
import sys

from moto.server import DomainDispatcherApplication, create_backend_app
from werkzeug.serving import make_server

if __name__ == "__main__":
    moto, rng, failures = DomainDispatcherApplication(create_backend_app), random.Random(0), []

    def flaky(environ, respond):
        if environ["PATH_INFO"] == "/failures":
            respond("200 OK", [])
            return [str(len(failures)).encode()]
        if rng.random() >= float(sys.argv[1]):
            return moto(environ, respond)
        failures.append(rng.choice(["500 Internal Server Error", "503 Slow Down"]))
        environ["wsgi.input"].read(int(environ.get("CONTENT_LENGTH") or 0))
        respond(failures[-1], [("Content-Length", "0")])
        return []

    logging.disable(logging.INFO)
    server = make_server("127.0.0.1", 0, flaky, threaded=True)
    print(server.server_port, flush=True)
    server.serve_forever()
