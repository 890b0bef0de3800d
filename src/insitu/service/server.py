"""Running the service until it is told to stop."""

import gc
import logging
import signal
import socket
import sys

import uvicorn

from insitu.errors import InsituError
from insitu.service.app import create_app
from insitu.service.parts import running
from insitu.service.settings import Settings, address


def serve(settings: Settings, recover: bool = False) -> None:
    logging.basicConfig(format="%(asctime)s %(levelname)s %(message)s")
    # Uvicorn raises the signal again once it has stopped, and the workers are yet to be closed by then.
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(0))
    with _listening(settings) as listener, running(settings) as service:
        config = uvicorn.Config(
            create_app(service),
            log_config=None,
            access_log=False,
            server_header=False,
            ws="none",
            ssl_certfile=settings.tls_cert,
            ssl_keyfile=settings.tls_key,
            proxy_headers=bool(settings.public_url),
            forwarded_allow_ips=settings.proxy,
            timeout_graceful_shutdown=3,
        )
        try:
            config.load()
        except OSError as error:
            raise InsituError(
                f"Cannot use {settings.tls_cert} and {settings.tls_key} for TLS: {error}"
            ) from None
        own = f"http{'s' * bool(settings.tls_cert)}://{address(settings.host, listener.getsockname()[1])}"
        url = (settings.public_url or own).rstrip("/")
        print(f"insitu is listening on {own}, with its data in {settings.data_dir}")
        if service.accounts.is_new or recover:
            link = f"{url}/setup?code={service.accounts.open_setup()}"
            print(f"Open this one-time link to create the administrator:\n\n  {link}\n")
        sys.stdout.flush()
        gc.freeze()  # a full collection over everything imported would hold up every request for 100 ms
        uvicorn.Server(config).run([listener])


def _listening(settings: Settings) -> socket.socket:
    family = socket.AF_INET6 if ":" in settings.host else socket.AF_INET
    try:
        listener = socket.create_server((settings.host, settings.port), family=family, backlog=2048)
    except OSError as error:
        place = address(settings.host, settings.port)
        raise InsituError(
            f"Cannot listen on {place}: {error.strerror}. Choose another --host or --port."
        ) from None
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)  # its connections inherit this
    return listener
