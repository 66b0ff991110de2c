"""Finding out why a broker refused a connection, which kafka-python reports as a timeout."""

import logging
import socket
import ssl


class RefusalCauseRecorder(logging.Filter):
    """Keeps the last cause that kafka-python logged, and drops the record.

    Only the `evenhand` command installs it. In someone else's program, logging is theirs.
    """

    last = ""

    def filter(self, record: logging.LogRecord) -> bool:
        for argument in record.args or ():
            if isinstance(argument, Exception) and "Timeout" not in type(argument).__name__:
                self.last = str(argument)
        return False


LOGGED = RefusalCauseRecorder()


def handshake_error(address: tuple[str, int], context: ssl.SSLContext) -> str:
    """Return why a TLS handshake with this server fails, or nothing if it succeeds."""
    try:
        with socket.create_connection(address, timeout=2) as plain:
            context.wrap_socket(plain, server_hostname=address[0]).close()
    except OSError as error:
        return str(error)
    return ""
