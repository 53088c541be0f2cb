"""What Lakekeeper and Nessie sign for a client that has no keys, and how they refuse. `RestServer` has the route.

Both give a table an endpoint of its own, and want the catalog's bearer token there.

- Lakekeeper's endpoint lasts. It signs a listing whose prefix is in the table, and answers 400 to a request for the
  bucket, such as DeleteObjects without its body. (`server/s3_signer/sign.rs`)
- Nessie gives a new endpoint at each load, and answers 400 once that has expired. It answers 403 to a URI outside the
  table, and so to every listing. (`IcebergApiV1S3SignResource`, `IcebergS3SignParams`)
"""

from typing import Literal
from urllib.parse import parse_qs, unquote, urlsplit
from uuid import uuid4

from botocore.auth import SigV4Auth
from botocore.awsrequest import AWSRequest
from botocore.credentials import Credentials
from pyiceberg.table import Table
from werkzeug.exceptions import BadRequest, Forbidden

from testbed.rest_tasks import Json
from testbed.s3 import FILE_IOS

ACCESS_KEY = "of-the-signer"
SIGNERS = ("lakekeeper", "nessie")


class Signer:
    def __init__(self, kind: Literal["lakekeeper", "nessie"], s3_endpoint: str) -> None:
        self.kind = kind
        self._s3_endpoint = s3_endpoint
        self._locations: dict[str, str] = {}

    def config(self, table: Table) -> dict[str, str]:
        """Give what a load of the table has in its config."""
        grant = uuid4().hex if self.kind == "nessie" else str(table.metadata.table_uuid)
        self._locations[grant] = f"{table.location()}/"
        return {
            "py-io-impl": FILE_IOS["fsspec"],
            "s3.endpoint": self._s3_endpoint,
            "s3.region": "us-east-1",
            "s3.signer": "S3V4RestSigner",
            "s3.signer.endpoint": f"v1/lake/s3sign/{grant}",
        }

    def expire(self) -> None:
        """Expire the endpoints that were given so far, if they are of a kind that does."""
        if self.kind == "nessie":
            self._locations.clear()

    def sign(self, grant: str, asked: Json) -> Json:
        if (location := self._locations.get(grant)) is None:
            raise BadRequest("Invalid signature")
        uri = urlsplit(asked["uri"])
        path, query = f"s3:/{unquote(uri.path)}", parse_qs(uri.query)
        if self.kind == "lakekeeper" and "list-type" in query:
            path = f"{path.rstrip('/')}/{query['prefix'][0]}"
        if not path.startswith(location):
            raise (Forbidden if self.kind == "nessie" else BadRequest)(f"URI not allowed for signing: {asked['uri']}")
        headers = {name: ", ".join(values) for name, values in asked["headers"].items()}
        request = AWSRequest(asked["method"], asked["uri"], headers | {"X-Amz-Content-SHA256": "UNSIGNED-PAYLOAD"})
        SigV4Auth(Credentials(ACCESS_KEY, "made-up-secret-key"), "s3", asked["region"]).add_auth(request)
        return {"uri": asked["uri"], "headers": {name: [value] for name, value in request.headers.items()}}
