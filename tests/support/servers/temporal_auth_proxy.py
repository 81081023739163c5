"""The lab's Temporal behind TLS and credentials, as Temporal Cloud is. The development server has neither."""

from contextlib import asynccontextmanager
from datetime import UTC, datetime, timedelta

import grpc
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

from drover.servers.ports import LOOPBACK

SERVER_NAME = "temporal.test"
_PEM = serialization.Encoding.PEM
_WORKFLOW_SERVICE = "/temporal.api.workflowservice.v1.WorkflowService/"


class CertificateAuthority:
    def __init__(self, folder, name):
        self._folder, self._key = folder, ec.generate_private_key(ec.SECP256R1())
        self._name = _named(name)
        self.file = folder / f"{name}.crt"
        self.file.write_bytes(self._sign(self._name, self._key, x509.BasicConstraints(ca=True, path_length=None)))

    def issue(self, name):
        """Return the files of a new certificate and its key."""
        key, files = ec.generate_private_key(ec.SECP256R1()), [self._folder / f"{name}.{end}" for end in ("crt", "key")]
        files[0].write_bytes(self._sign(_named(name), key, x509.SubjectAlternativeName([x509.DNSName(name)])))
        files[1].write_bytes(key.private_bytes(_PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()))
        return files

    def _sign(self, subject, key, extension):
        now, day = datetime.now(UTC), timedelta(days=1)
        draft = x509.CertificateBuilder(
            self._name, subject, key.public_key(), x509.random_serial_number(), now - day, now + day
        )
        return draft.add_extension(extension, critical=False).sign(self._key, hashes.SHA256()).public_bytes(_PEM)


def _named(name):
    return x509.Name([x509.NameAttribute(x509.NameOID.COMMON_NAME, name)])


class TemporalAuthProxy(grpc.GenericRpcHandler):
    """Forwards only the calls that a namespace's user may make, and not, for example, adding a search attribute."""

    def __init__(self, upstream, authority, api_key):
        self.authority = authority
        self.api_key = api_key
        self.revoked = set()  # These are common names of client certificates.
        self.not_allowed = []
        self.address = ""
        self._upstream = upstream

    @property
    def variables(self):
        """Return the variables with which a client trusts the proxy and presents no credentials."""
        trust = {"TEMPORAL_TLS_SERVER_CA_CERT_PATH": str(self.authority.file), "TEMPORAL_TLS_SERVER_NAME": SERVER_NAME}
        return {"TEMPORAL_ADDRESS": self.address, **trust}

    def service(self, details):
        async def answer(request, context):
            headers = dict(details.invocation_metadata)
            shown = {name.decode() for name in context.auth_context().get("x509_common_name", ())}
            if shown & self.revoked or (self.api_key and headers.get("authorization") != f"Bearer {self.api_key}"):
                await context.abort(grpc.StatusCode.UNAUTHENTICATED, "Request unauthorized.")
            if not details.method.startswith(_WORKFLOW_SERVICE):
                self.not_allowed.append(details.method)
                await context.abort(grpc.StatusCode.PERMISSION_DENIED, "Request unauthorized.")
            forwarded = [
                (name, value) for name, value in headers.items() if name not in ("authorization", "user-agent")
            ]
            call = self._upstream.unary_unary(details.method)(
                request, metadata=forwarded, timeout=context.time_remaining()
            )
            try:
                return await call
            except grpc.aio.AioRpcError as error:
                await context.abort(error.code(), error.details(), tuple(error.trailing_metadata() or ()))

        return grpc.unary_unary_rpc_method_handler(answer)


@asynccontextmanager
async def temporal_auth_proxy(address, folder, *, api_key=None, mutual=False):
    authority = CertificateAuthority(folder, "authority")
    certificate, key = (file.read_bytes() for file in authority.issue(SERVER_NAME))
    clients = authority.file.read_bytes() if mutual else None
    async with grpc.aio.insecure_channel(address, [("grpc.enable_http_proxy", 0)]) as upstream:
        proxy = TemporalAuthProxy(upstream, authority, api_key)
        server = grpc.aio.server(handlers=[proxy])
        port = server.add_secure_port(
            f"{LOOPBACK}:0", grpc.ssl_server_credentials([(key, certificate)], clients, mutual)
        )
        proxy.address = f"{LOOPBACK}:{port}"
        await server.start()
        try:
            yield proxy
        finally:
            await server.stop(None)
