"""A REST catalog on loopback, in front of another catalog, that can plan scans on the server.

    with RestServer(sql_catalog, planning="submitted", page_size=2) as server:
        table = server.client().load_table("db.events")

Create tables in the catalog behind it. The server prunes nothing: the spec lets it leave filtering to the client.
"""

import json
import logging
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from threading import Thread
from typing import Any, Literal
from uuid import uuid4

from flask import Flask, request
from more_itertools import chunked, partition
from pyiceberg.catalog import Catalog
from pyiceberg.catalog.rest import RestCatalog
from pyiceberg.exceptions import CommitFailedException, NoSuchTableError
from pyiceberg.table import CommitTableRequest, Table
from pyiceberg.typedef import IcebergBaseModel
from werkzeug.serving import make_server

from testbed.manifests import DATA
from testbed.rest_tasks import Json, scan_tasks
from testbed.signer import Signer
from testbed.tables import TableWriter

_TABLE = "/v1/{prefix}/namespaces/{namespace}/tables/{table}"


@dataclass
class RestServer:
    """The server, as a context manager. Its settings may change while it runs.

    Attributes:
        planning: How a planning request ends. "submitted" completes at the second poll. None leaves it to the client.
        page_size: Data files in each plan task; each page names the next. None puts all in the first reply.
        residuals: Whether tasks repeat the request's filter as their residual. The spec lets a server leave it out.
        table_credentials: Storage properties vended with a table, or a function that gives them at each load.
        plan_credentials: Storage properties vended with a completed plan.
        more_plan_credentials: The same for other prefixes than the table's location, by prefix.
        table_config: The config that is sent with a table.
        signer: Signs requests to S3, for clients that then need no keys.
        lost_race_status: The answer to a commit whose requirements fail. Unity Catalog's is 400.
        token: The bearer token that requests must carry. The OAuth endpoint gives it to anyone.
        failures: HTTP statuses with which to answer the next requests.
        calls: The name and JSON body of each request so far.
    """

    catalog: Catalog
    planning: Literal["completed", "submitted", "failed", "cancelled"] | None = "completed"
    page_size: int | None = None
    residuals: bool = False
    table_credentials: Mapping[str, str] | Callable[[], Mapping[str, str]] | None = field(default=None, repr=False)
    plan_credentials: Mapping[str, str] | None = field(default=None, repr=False)
    more_plan_credentials: Mapping[str, Mapping[str, str]] = field(default_factory=dict, repr=False)
    table_config: Mapping[str, str] = field(default_factory=dict)
    signer: Signer | None = None
    lost_race_status: int = 409
    token: str = field(default="made-up-catalog-token", repr=False)
    failures: list[int] = field(default_factory=list)
    calls: list[tuple[str, Any]] = field(default_factory=list, init=False)

    def __enter__(self) -> "RestServer":
        self._polls: dict[str, list[Json]] = {}
        self._pages: dict[str, Json] = {}
        self._routes = {
            f"GET {_TABLE}": self._load_table,
            f"POST {_TABLE}": self._commit,
            f"POST {_TABLE}/plan": self._plan,
            f"GET {_TABLE}/plan/{{plan-id}}": self._poll,
            f"DELETE {_TABLE}/plan/{{plan-id}}": self._cancel,
            f"POST {_TABLE}/tasks": self._fetch_tasks,
        }
        logging.getLogger("werkzeug").setLevel(logging.ERROR)
        self._server = make_server("127.0.0.1", 0, self._app(), threaded=True)
        self._thread = Thread(target=self._server.serve_forever, kwargs={"poll_interval": 0.02}, daemon=True)
        self._thread.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._server.shutdown()
        self._thread.join()

    @property
    def uri(self) -> str:
        return f"http://127.0.0.1:{self._server.port}"

    def client(self, **properties: Any) -> RestCatalog:
        """Connect pyiceberg to this server."""
        login = {"token": self.token, "oauth2-server-uri": f"{self.uri}/v1/oauth/tokens"}
        return RestCatalog("rest", uri=self.uri, **login | properties)

    def oauth2(self) -> Json:
        """Give the `auth` property of a client that fetches a token for each request, as each is about to expire."""
        login = {"client_id": "id", "client_secret": "made-up-client-secret", "expires_in": 1}
        return {"type": "oauth2", "oauth2": login | {"token_url": f"{self.uri}/v1/oauth/tokens"}}

    def expire(self) -> None:
        """Expire the bearer token, and the signer's endpoints."""
        self.token = f"made-up-catalog-token-{uuid4().hex}"
        if self.signer:
            self.signer.expire()

    def _app(self) -> Flask:
        app = Flask(__name__)
        app.before_request(self._admit)
        app.register_error_handler(NoSuchTableError, lambda error: _error(404, "NoSuchTableException", str(error)))
        app.register_error_handler(
            CommitFailedException, lambda error: _error(self.lost_race_status, "CommitFailedException", str(error))
        )
        app.add_url_rule("/v1/oauth/tokens", "token", self._token, methods=["POST"])
        app.add_url_rule("/v1/config", "config", self._config)
        app.add_url_rule("/v1/lake/s3sign/<grant>", "sign", self._sign, methods=["POST"])
        for endpoint, view in self._routes.items():
            method, path = endpoint.replace("{prefix}", "lake").translate(str.maketrans("{}-", "<>_")).split()
            app.add_url_rule(path, view.__name__.lstrip("_"), view, methods=[method])
        return app

    def _admit(self) -> tuple[Json, int] | None:
        self.calls.append((request.endpoint, request.get_json(silent=True)))
        if self.failures:
            return _error(self.failures.pop(0), "RuntimeException", "The request has failed, as the test asked")
        if request.endpoint != "token" and request.headers.get("Authorization") != f"Bearer {self.token}":
            return _error(401, "NotAuthorizedException", "Not authorized to make this request")
        return None

    def _token(self) -> Json:
        return {"access_token": self.token, "token_type": "bearer"}

    def _sign(self, grant: str) -> Json:
        return self.signer.sign(grant, request.json)

    def _config(self) -> Json:
        mode = {"scan-planning-mode": "server" if self.planning else "client"}
        return {"defaults": {}, "overrides": {"prefix": "lake", **mode}, "endpoints": list(self._routes)}

    def _load_table(self, namespace: str, table: str) -> Json:
        loaded = self.catalog.load_table((namespace, table))
        reply = _stored(loaded)
        if request.args.get("snapshots") == "refs":
            referenced = {ref.snapshot_id for ref in loaded.refs().values()}
            snapshots = reply["metadata"]["snapshots"]
            reply["metadata"]["snapshots"] = [one for one in snapshots if one["snapshot-id"] in referenced]
        vended = self.table_credentials() if callable(self.table_credentials) else self.table_credentials
        config = {**self.table_config, **(self.signer.config(loaded) if self.signer else {})}
        return reply | {"config": config} | _vend({loaded.location(): vended})

    def _commit(self, namespace: str, table: str) -> Json | tuple[Json, int]:
        asked = CommitTableRequest.model_validate_json(request.data)
        loaded = self.catalog.load_table((namespace, table))
        try:
            committed = self.catalog.commit_table(loaded, asked.requirements, asked.updates)
        except ValueError as error:
            return _error(400, "ValidationException", str(error))
        metadata = json.loads(IcebergBaseModel.model_dump_json(committed.metadata))
        return {"metadata-location": committed.metadata_location, "metadata": metadata}

    def _plan(self, namespace: str, table: str) -> Json | tuple[Json, int]:
        if "start-snapshot-id" in request.json:
            return _error(406, "UnsupportedOperationException", "Incremental scans are not planned on the server")
        if self.planning == "failed":
            return {"status": "failed"} | _error(500, "InternalServerError", "The planner ran out of memory")[0]
        plan_id = str(uuid4())
        submitted = {"status": "submitted", "plan-id": plan_id}
        result = {"status": "cancelled"} if self.planning == "cancelled" else self._result(namespace, table)
        self._polls[plan_id] = [submitted, result]
        return result | {"plan-id": plan_id} if self.planning in ("completed", None) else submitted

    def _result(self, namespace: str, name: str) -> Json:
        table = self.catalog.load_table((namespace, name))
        files = TableWriter(table).live_files(table.snapshot_by_id(request.json.get("snapshot-id")))
        deletes, data = map(list, partition(lambda file: file.content == DATA, files))
        residual = request.json.get("filter") if self.residuals else None
        reply: Json = {} if self.page_size else scan_tasks(table, data, deletes, residual)
        last = reply
        for page in chunked(data, self.page_size) if self.page_size else ():
            last["plan-tasks"] = [token := str(uuid4())]
            last = self._pages[token] = scan_tasks(table, page, deletes, residual)
        return (
            {"status": "completed"}
            | reply
            | _vend({table.location(): self.plan_credentials, **self.more_plan_credentials})
        )

    def _poll(self, plan_id: str, **_: str) -> Json | tuple[Json, int]:
        if not (replies := self._polls.get(plan_id)):
            return _error(404, "NoSuchPlanIdException", f"No plan {plan_id}")
        return replies.pop(0) if len(replies) > 1 else replies[0]

    def _cancel(self, plan_id: str, **_: str) -> tuple[str, int]:
        self._polls[plan_id] = [{"status": "cancelled"}]
        return "", 204

    def _fetch_tasks(self, **_: str) -> Json | tuple[Json, int]:
        return self._pages.get(request.json["plan-task"]) or _error(404, "NoSuchPlanTaskException", "No such plan task")


def _stored(table: Table) -> Json:
    with table.io.new_input(table.metadata_location).open() as stream:
        return {"metadata-location": table.metadata_location, "metadata": json.loads(stream.read())}


def _vend(by_prefix: Mapping[str, Mapping[str, str] | None]) -> Json:
    vended = [{"prefix": prefix, "config": dict(config)} for prefix, config in by_prefix.items() if config]
    return {"storage-credentials": vended} if vended else {}


def _error(code: int, kind: str, message: str) -> tuple[Json, int]:
    return {"error": {"message": message, "type": kind, "code": code}}, code
