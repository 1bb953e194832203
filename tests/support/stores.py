"""Stand-ins for the three object stores, on the loopback address and with made-up keys."""

import base64
import http.client
import json
import logging
import os
import re
import socket
import subprocess
import threading
import time
from contextlib import ExitStack, closing, contextmanager
from urllib.parse import parse_qs, unquote, urlencode
from xml.etree import ElementTree

import pytest
from moto.server import DomainDispatcherApplication, create_backend_app
from werkzeug.serving import WSGIRequestHandler, make_server
from werkzeug.wrappers import Request, Response

from gace_core import storage
from gace_core.storage.stores.s3_client import S3Client
from tests.support.helpers import ROOT

EMULATORS = ROOT / ".emulators"
LOOPBACK = "127.0.0.1"
ROOTS = {
    "s3": "s3a://ads/team",
    "gcs": "gs://ads/team",
    "azure": "abfss://ads@gacetest.dfs.core.windows.net/team",
}
AZURE_KEY = base64.b64encode(b"a made-up key").decode()


class S3:
    """moto's server, on which the bucket `ads` may be used only under `team/`.

    It notes who signed each request, and answers the next writes with `faults`.
    """

    def __init__(self):
        self.moto = DomainDispatcherApplication(create_backend_app)
        self.faults = []
        self.signers = set()
        self.is_limited = False

    def __call__(self, request, respond):
        credential = re.search("Credential=(.*?)/s3/", request["HTTP_AUTHORIZATION"])[1]
        key, _, region = credential.split("/")
        self.signers.add(("java" in request["HTTP_USER_AGENT"], key, region))
        if self.is_limited and not self._is_allowed(request):
            return self._error(respond, 403, "AccessDenied")
        if not (request["REQUEST_METHOD"] == "PUT" and self.faults):
            return self.moto(request, respond)
        status, code, is_stored = self.faults.pop(0)
        if is_stored:
            list(self.moto(request, lambda *_: None))
        else:
            Request(request).get_data()
        return self._error(respond, status, code)

    @staticmethod
    def _is_allowed(request):
        bucket, _, key = request["PATH_INFO"][1:].partition("/")
        query = parse_qs(request["QUERY_STRING"], keep_blank_values=True)
        # The keys of a bulk deletion are in its body.
        if bucket != "ads" or "delete" in query:
            return True
        return (key or query.get("prefix", [""])[0]).startswith("team/")

    @staticmethod
    def _error(respond, status, code):
        respond(f"{status} {code}", [("x-amz-bucket-region", "eu-west-3")])
        return [f"<Error><Code>{code}</Code><Message>{code}</Message></Error>".encode()]


class Front:
    """Stands before the emulator on a port."""

    def __init__(self, port):
        self.port = port

    def _forward(self, request, method=None, address=None):
        headers = dict(request.environ["raw_headers"])
        headers.pop("Transfer-Encoding", None)
        address = address or request.environ["RAW_URI"]
        with closing(http.client.HTTPConnection(LOOPBACK, self.port)) as connection:
            connection.request(method or request.method, address, request.get_data(), headers)
            reply = connection.getresponse()
            response = Response(reply.read(), reply.status)
        response.headers.update(reply.headers.items())
        for name in ("Transfer-Encoding", "Date"):
            response.headers.pop(name, None)
        return response


class GoogleXml(Front):
    """Adds to fake-gcs-server what delta-rs needs of the XML API: uploads and `start-after`."""

    def __init__(self, port):
        super().__init__(port)
        self.paths = set()

    def assert_no_token_was_sought(self):
        assert not [path for path in self.paths if path.startswith("/computeMetadata")]

    def __call__(self, environment, respond):
        request = Request(environment)
        self.paths.add(request.path)
        is_upload = request.method == "PUT" and not request.path.startswith("/upload/")
        response = self._upload(request) if is_upload else self._forward(request)
        if first := request.args.get("start-after"):
            listing = ElementTree.fromstring(response.data)
            for entry in listing.findall("Contents"):
                if entry.findtext("Key") <= first:
                    listing.remove(entry)
            response.data = ElementTree.tostring(listing)
        return response(environment, respond)

    def _upload(self, request):
        bucket, _, name = unquote(request.environ["RAW_URI"])[1:].partition("/")
        query = {"uploadType": "media", "name": name}
        if generation := request.headers.get("x-goog-if-generation-match"):
            query["ifGenerationMatch"] = generation
        address = f"/upload/storage/v1/b/{bucket}/o?{urlencode(query)}"
        response = self._forward(request, "POST", address)
        if response.status_code == 200:
            response.headers["ETag"] = json.loads(response.data)["etag"]
        return response


class AzureListings(Front):
    """Adds to Azurite the `startFrom` of listings, by which delta-rs finds the newest commits."""

    def __call__(self, environment, respond):
        request = Request(environment)
        response = self._forward(request)
        if first := request.args.get("startFrom"):
            listing = ElementTree.fromstring(response.data)
            for entry in listing.findall("Blobs/Blob"):
                if entry.findtext("Name") < first:
                    listing.find("Blobs").remove(entry)
            response.data = ElementTree.tostring(listing)
        return response(environment, respond)


class KeepingHeaders(WSGIRequestHandler):
    """WSGI drops a header with an underscore in its name, which Azure's clients have signed."""

    def make_environ(self):
        return super().make_environ() | {"raw_headers": self.headers}


def _free_port():
    with socket.create_server((LOOPBACK, 0)) as listener:
        return listener.getsockname()[1]


def _serve(application, cleanup):
    logging.getLogger("werkzeug").setLevel(logging.ERROR)
    listener = make_server(LOOPBACK, 0, application, threaded=True, request_handler=KeepingHeaders)
    threading.Thread(target=listener.serve_forever, daemon=True).start()
    cleanup.callback(listener.shutdown)
    return f"{LOOPBACK}:{listener.port}"


def _start(program, options, port, cleanup, **variables):
    assert (EMULATORS / program).exists(), "run infra/emulators"
    arguments = [EMULATORS / program, *options.split()]
    process = subprocess.Popen(arguments, env=os.environ | variables, stdout=subprocess.DEVNULL)
    cleanup.enter_context(process)
    cleanup.callback(process.kill)
    while process.poll() is None:
        with socket.socket() as probe:
            if probe.connect_ex((LOOPBACK, port)) == 0:
                return
        time.sleep(0.1)
    pytest.fail(f"{program} did not start")


def _s3(patch, cleanup):
    server = S3()
    patch.setenv("AWS_ENDPOINT_URL", f"http://{_serve(server, cleanup)}")
    patch.setenv("AWS_ACCESS_KEY_ID", "test")
    patch.setenv("AWS_SECRET_ACCESS_KEY", "test")
    patch.setenv("AWS_DEFAULT_REGION", "us-east-1")
    patch.setenv("AWS_EC2_METADATA_DISABLED", "true")
    cleanup.callback(S3Client.clear_instance_cache)
    storage.filesystem(ROOTS["s3"]).call_s3("create_bucket", Bucket="ads")
    server.is_limited = True
    return server


def _gcs(patch, cleanup):
    port = _free_port()
    server = GoogleXml(port)
    cleanup.callback(server.assert_no_token_was_sought)
    front = _serve(server, cleanup)
    options = f"-scheme http -host {LOOPBACK} -port {port} -backend memory -log-level error"
    options += f" -public-host {front} -external-url http://{front}"
    _start("fake-gcs-server", options, port, cleanup)
    patch.setenv("STORAGE_EMULATOR_HOST", f"http://{front}")
    patch.setenv("NO_GCE_CHECK", "true")
    # The emulator cannot move a file, so Spark must copy and delete it.
    options = f"{os.environ['JAVA_TOOL_OPTIONS']} -Dspark.hadoop.fs.gs.operation.move.enable=false"
    patch.setenv("JAVA_TOOL_OPTIONS", options)
    patch.setenv("GOOGLE_CLOUD_PROJECT", "made-up")
    # A client that looks for a metadata server all the same finds only this one, and fails a test.
    for name in ("HOST", "IP", "ROOT"):
        patch.setenv(f"GCE_METADATA_{name}", front)
    storage.filesystem(ROOTS["gcs"]).mkdir("ads")


def _azure(patch, cleanup):
    port = _free_port()
    options = f"--blobHost {LOOPBACK} --blobPort {port} --inMemoryPersistence --silent"
    options += " --disableTelemetry --skipApiVersionCheck"
    accounts = f"gacetest:{AZURE_KEY}"
    _start("node_modules/.bin/azurite-blob", options, port, cleanup, AZURITE_ACCOUNTS=accounts)
    patch.setenv(
        "AZURE_STORAGE_CONNECTION_STRING",
        f"AccountName=gacetest;AccountKey={AZURE_KEY};"
        f"BlobEndpoint=http://{_serve(AzureListings(port), cleanup)}/gacetest",
    )
    client = storage.filesystem(ROOTS["azure"])
    cleanup.callback(client.clear_instance_cache)
    client.mkdir("ads")


@contextmanager
def emulated(store):
    """Start a store's stand-in, and set the variables that lead every client to it."""
    with pytest.MonkeyPatch.context() as patch, ExitStack() as cleanup:
        patch.setenv("NO_PROXY", LOOPBACK)
        yield {"s3": _s3, "gcs": _gcs, "azure": _azure}[store](patch, cleanup)
