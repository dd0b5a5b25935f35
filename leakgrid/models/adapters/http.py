"""JSON over HTTP, with time-outs and bounded retries. No secret reaches a message."""

import json
import logging
import os
import re
import time
from collections.abc import Callable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from threading import Lock, Thread
from typing import Any, TypeVar
from urllib.parse import unquote, unquote_plus, urlsplit

import requests
from requests.adapters import HTTPAdapter
from urllib3.exceptions import InvalidHeader
from urllib3.util import Retry

from leakgrid.models.options import ServerOptions
from leakgrid.readers.limits import refuse_beyond
from leakgrid.readers.names import as_text
from leakgrid.utils.errors import InputError
from leakgrid.utils.meter import Meter

TOKEN = "LEAKGRID_TOKEN"
TRANSIENT = {408, 429, 500, 502, 503, 504}
"""Statuses that may be gone at the next try."""
FIRST_WAIT, LONGEST_WAIT = 0.5, 120.0
MOST_REPLY_BYTES = 2**28
ESCAPED = r"(?:(?:%(?:25)?\w\w){1,4}|\\u\w{4}|&#?\w+;|\\?.)"
"""One character of a secret, which a server may echo escaped for a URL, for JSON or for HTML."""

log = logging.getLogger(__name__)

Item = TypeVar("Item")
Reply = TypeVar("Reply")


class Refused(InputError):
    """A request that failed for good. The status is 0 if there was no reply."""

    def __init__(self, message: str, status: int) -> None:
        super().__init__(message)
        self.status = status


def public_name(url: str) -> str:
    """The URL without its password and its query."""
    try:
        parts = urlsplit(url.strip())
        requests.Request("POST", url.strip()).prepare()
    except (ValueError, requests.RequestException):
        raise InputError("the model's URL is not valid; write it as http://HOST:PORT/PATH") from None
    return f"{parts.scheme}://{parts.netloc.rpartition('@')[2]}{parts.path.rstrip('/')}"


class Endpoint:
    def __init__(self, url: str, options: ServerOptions) -> None:
        self.name, self._url = public_name(url), urlsplit(url.strip())
        self.path, self._signature = self._url.path, ""
        self._timeout, self._retries, self._session = options.timeout, options.retries, requests.Session()
        self.concurrency, self._charging = options.concurrency, Lock()
        self._session.mount(f"{self._url.scheme}://", HTTPAdapter(pool_maxsize=max(10, self.concurrency)))
        self._token = os.environ.get(TOKEN, "").strip().removeprefix("Bearer ")
        if not (self._token.isascii() and self._token.isprintable()):
            raise InputError(f"{TOKEN} must be one line of ASCII")
        if self._token:
            self._session.auth = self._sign  # As a header, it would lose to an entry in ~/.netrc.
            if self._url.scheme == "http" and self._url.hostname not in ("127.0.0.1", "localhost", "::1"):
                log.warning("%s goes to %s unencrypted; use https.", TOKEN, self.name)

    def get(self, path: str) -> Any:
        return self._send("GET", path, None, Meter(0), 0)

    def post(self, path: str, body: Any, meter: Meter, rows: int) -> Any:
        """Every try is charged, because the model may have seen a request that then failed."""
        return self._send("POST", path, json.dumps(body, default=as_text).encode(), meter, rows)

    def close(self) -> None:
        self._session.close()

    def _send(self, method: str, path: str, body: bytes | None, meter: Meter, rows: int) -> Any:
        for attempt in range(self._retries + 1):
            with self._charging:
                meter.charge(rows)
            status, wait = 0, min(FIRST_WAIT * 2**attempt, LONGEST_WAIT)
            try:
                reply, content = self._with_deadline(method, path, body)
            except requests.exceptions.SSLError:
                raise InputError(f"TLS to {self.name} failed; REQUESTS_CA_BUNDLE names your own CA") from None
            except (requests.Timeout, TimeoutError):
                fault = f"gave no answer within {self._timeout:g} s"
            except requests.RequestException as error:  # Its text holds the URL's query.
                fault = f"could not be reached ({type(error).__name__})"
            else:
                if (status := reply.status_code) == 200:
                    return self._parsed(content)
                fault = f"answered {reply.status_code}: {self._excerpt(content)}"
                if reply.status_code not in TRANSIENT:
                    raise Refused(f"{self.name} {fault}{self._advice(reply)}", reply.status_code)
                if (wait := max(wait, _retry_after(reply))) > LONGEST_WAIT:
                    raise InputError(f"{self.name} asks for a wait of {wait:,.0f} s; try again then")
            if attempt < self._retries:
                time.sleep(wait)
        raise Refused(f"{self.name} {fault}, on try {self._retries + 1} of {self._retries + 1}", status)

    def _with_deadline(self, method: str, path: str, body: bytes | None) -> tuple[requests.Response, bytes]:
        """A socket's time-out starts again with every byte, so a reply that drips would never end."""
        outcome: Future = Future()

        def exchange() -> None:
            try:
                outcome.set_result(self._exchange(method, path, body))
            except Exception as error:
                outcome.set_exception(error)

        Thread(target=exchange, daemon=True).start()
        return outcome.result(self._timeout)

    def _exchange(self, method: str, path: str, body: bytes | None) -> tuple[requests.Response, bytes]:
        # A redirect would take the private rows to an address that the user never gave.
        with self._session.request(
            method,
            self._url._replace(path=path).geturl(),
            data=body,
            headers={"Content-Type": "application/json"},
            timeout=self._timeout,
            allow_redirects=False,
            stream=True,
        ) as reply:
            content, self._signature = bytearray(), str(reply.request.headers.get("Authorization", ""))
            for piece in reply.iter_content(2**16):
                content += piece
                refuse_beyond(MOST_REPLY_BYTES, len(content), "bytes or more", f"the reply of {self.name}")
            return reply, bytes(content)

    def _sign(self, request: requests.PreparedRequest) -> requests.PreparedRequest:
        request.headers["Authorization"] = f"Bearer {self._token}"
        return request

    def _parsed(self, content: bytes) -> Any:
        try:
            return json.loads(content)
        except (ValueError, RecursionError):
            raise InputError(f"{self.name} did not answer in JSON: {self._excerpt(content)}") from None

    def _excerpt(self, content: bytes) -> str:
        text = content[: 2**16].decode(errors="replace")
        values = [pair.partition("=")[2] or pair for pair in self._url.query.split("&")]
        typed = [*values, self._url.password or self._url.username or ""]
        secrets = {self._token, self._signature.partition(" ")[2], *typed}
        secrets |= {decode(secret) for secret in typed for decode in (unquote, unquote_plus)}
        for secret in sorted(filter(None, secrets), key=len, reverse=True):
            text = re.sub(re.sub("[^A-Za-z0-9]", lambda _: ESCAPED, secret), "***", text)
        return repr(" ".join(text.split())[:300])

    def _advice(self, reply: requests.Response) -> str:
        if reply.status_code in (401, 403):
            return f". Check the token in {TOKEN}" if self._token else f". Put a token in {TOKEN}"
        if reply.status_code == 413:
            return ". Give a smaller --batch-size"
        return ". Redirects are not followed; give the final URL" if reply.is_redirect else ""


def _retry_after(reply: requests.Response) -> float:
    try:
        return Retry().parse_retry_after(reply.headers.get("Retry-After", "0"))
    except InvalidHeader:
        return 0.0


def several_at_a_time(send: Callable[[Item], Reply], items: Sequence[Item], most: int) -> list[Reply]:
    """The replies in order. After a failure, what has not been sent is not."""
    pool = ThreadPoolExecutor(most)
    try:
        return list(pool.map(send, items))
    finally:
        pool.shutdown(cancel_futures=True)
