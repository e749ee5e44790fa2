"""The flags of `gpugate usage`, and how it reaches a server. Its figures are tested end to end."""

import json
import ssl
import threading
from base64 import b64encode
from contextlib import ExitStack
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest
from click.testing import CliRunner

from gpugate.cli import main
from gpugate.demo.pki import Authority
from gpugate.usage import render
from gpugate.usage.report import IdlePod, IdleReport, Period

EMPTY = json.dumps({"status": "success", "data": {"result": []}, "warnings": ["partial\x1b"]})


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        self.server.requests.append((self.path.partition("?")[0], self.headers))
        status, body = self.server.answer
        self.send_response(status)
        if status == 302:
            self.send_header("Location", body)
        self.end_headers()
        self.wfile.write(body.encode())

    def log_message(self, *_):
        pass


@pytest.fixture
def serve():
    with ExitStack() as stack:

        def start(status=200, body=EMPTY, tls=None):
            server = stack.enter_context(HTTPServer(("127.0.0.1", 0), Handler))
            if tls:
                server.socket = tls.wrap_socket(server.socket, server_side=True)
            server.answer, server.requests = (status, body), []
            server.host = f"127.0.0.1:{server.server_port}"
            threading.Thread(target=server.serve_forever, args=[0.005]).start()
            stack.callback(server.shutdown)
            return server

        yield start


def usage(url, *args):
    return CliRunner().invoke(main, ["usage", f"--prometheus={url}", *map(str, args)])


def refusal(url, *args):
    result = usage(url, *args)
    assert result.exit_code == 2, (result.output, result.exception)
    assert "secret" not in result.output
    return result.stderr


@pytest.mark.parametrize("tail", ["", "/", "/graph?g0.expr=up", "/api/v1/query", " "])
def test_a_path_prefix_and_a_password(serve, tail):
    server = serve()
    result = usage(f"http://ada:secret%2F@ü@{server.host}/prom{tail}")
    path, headers = server.requests[0]
    assert path == "/prom/api/v1/query_range"
    assert headers["Authorization"] == f"Basic {b64encode('ada:secret/@ü'.encode()).decode()}"
    assert "No data from" in result.stdout
    assert "note: partial\\x1b" in result.stdout
    assert "secret" not in result.output


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_token_a_header_and_a_private_ca(serve, tmp_path, encoding):
    authority, tls = Authority(tmp_path), ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(*authority.issue(tmp_path / "server", "prometheus"))
    server = serve(tls=tls)
    (token := tmp_path / "token").write_text("secret\r\n", encoding)
    args = f"https://{server.host}", "--token-file", token, "--header", "x-scope-orgid: team"
    assert "give --ca-file" in refusal(*args)
    assert "no certificate in PEM form" in refusal(*args, "--ca-file", token)
    assert usage(*args, "--ca-file", authority.file).exit_code == 0
    headers = server.requests[0][1]
    assert (headers["Authorization"], headers["X-Scope-OrgID"]) == ("Bearer secret", "team")


def test_a_password_does_not_follow_a_redirect(serve):
    login = serve(body="<html>")
    first = serve(302, f"http://{login.host}/login")
    assert "Is it a login page" in refusal(f"http://ada:secret@{first.host}")
    assert "Authorization" not in login.requests[0][1]


ANSWERS = {
    "no credentials": (401, "Unauthorized", "answers 401 Unauthorized. Give a user and password"),
    "a wrong prefix": (404, "404 page not found", "with any path prefix"),
    "its own error": (400, '{"error": "bad \\u001b"}', "answers 400 Bad Request: bad \\x1b"),
    "never small enough": (422, '{"error": "too many samples"}', "cannot be made smaller"),
    "a proxy's page": (502, "<html>", "answers 502 Bad Gateway"),
    "other JSON": (200, '{"data": 1}', "does not answer as Prometheus does"),
    "half an answer": (200, EMPTY[:30], "does not answer as Prometheus does"),
}


@pytest.mark.parametrize(("status", "body", "message"), ANSWERS.values(), ids=ANSWERS)
def test_a_server_that_gives_no_result(serve, status, body, message):
    assert message in refusal(f"http://ada:secret@{serve(status, body).host}")


def test_a_server_that_has_gone(serve):
    server = serve()
    server.shutdown()
    server.server_close()
    assert f"cannot reach http://{server.host}: " in refusal(f"http://ada:secret@{server.host}")


@pytest.mark.parametrize(
    "url", ["{}", "ftp://{}", "http://", "http://{}:port", "http://ada:1/secret@{}"]
)
def test_a_malformed_url(serve, url):
    assert "--prometheus must be a URL" in refusal(url.format(serve().host))


FLAGS = {
    "--since 30": "is not a duration",
    "--since 1M": "is not a duration",
    "--since 0s": "the period is empty",
    "--since 999999999y": "longer than 1100 days",
    "--since 1d --from 2026-01-01": "not both",
    "--from 01/03/2026": '--from "01/03/2026" is not a time',
    "--from 2026-02-01 --to 2026-01-01": "the period is empty",
    "--from 9999-12-31T23:59:59-23:00": "is in the future",
    "--to 0001-01-01": "too long ago",
    "--by team": "is not a list of queue, namespace and type",
    "--idle --by queue": "takes no --by",
    "--match cluster=~a": "is not a label and a value",
    "--header secret": "--header must be",
    "--token-file absent": "absent: cannot be read",
    "--ca-file absent": "absent: cannot be read",
    "--html absent/a.html": "there is no folder",
}


@pytest.mark.parametrize(("flags", "message"), FLAGS.items())
def test_bad_flags_are_refused_before_any_query(serve, flags, message):
    server = serve()
    assert message in refusal(f"http://{server.host}", *flags.split())
    assert server.requests == []


@pytest.mark.parametrize(
    "flags",
    [
        ["--from=2026-03-01", "--to=2026-03-02t12:00z"],
        ["--from=2026-03-01 01:00+01:00", "--to=1772452800"],
        ["--since=1D 12h", "--to=2026-03-02T12:00:00Z"],
        ["--since=1.5d", "--to=2026-03-02T12:00:00Z"],
    ],
)
def test_one_period_as_people_write_it(serve, flags):
    found = usage(f"http://{serve().host}", *flags, "--by=Type, queue", "-ojson")
    report = json.loads(found.stdout)
    period = {"from": "2026-03-01T00:00:00Z", "to": "2026-03-02T12:00:00Z"}
    assert (report["period"], report["gaps"], report["by"]) == (period, [period], ["type", "queue"])


CELLS = {
    "=1+1": "'=1+1",
    " +1": "' +1",
    "-1": "'-1",
    "@SUM(A1)": "'@SUM(A1)",
    "\t=1\n": "\\t=1\\n",
    "a;=1": "a;'=1",
    'a,"b': '"a,""b"',
    "team-a": "team-a",
}


@pytest.mark.parametrize(("name", "cell"), CELLS.items())
def test_no_cell_of_the_csv_is_a_formula(name, cell):
    report = IdleReport(Period("", ""), [IdlePod("n", name, "t", 1, 1, 5)], [], [])
    assert render.as_csv(report).splitlines()[1:] == [f"n,{cell},t,1,1,5"]
