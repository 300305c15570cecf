"""The routes. Each is a plain function that runs in a thread and returns data or a download."""

from __future__ import annotations

import json
from collections.abc import Callable
from pathlib import Path
from typing import Any

from starlette.applications import Starlette
from starlette.concurrency import run_in_threadpool
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Mount, Route
from starlette.staticfiles import StaticFiles

from ..control.reports.json_values import jsonable
from ..spec.errors import DdpwError, JobNotFoundError
from . import charts, cost_page, files, job_list, job_page, run_form, sweep_page, targets_page
from .background_tasks import BackgroundTask, explained
from .cache import NotYet
from .state import Dashboard, Given, NotFound

Handler = Callable[[Dashboard, Given], Any]


def _tasks(dashboard: Dashboard, _: Given) -> list[BackgroundTask]:
    return dashboard.tasks.all()


def _dismiss(dashboard: Dashboard, given: Given) -> None:
    for task in dashboard.tasks.all():
        task.dismissed |= task.id == given.number("id")


_ROUTES: dict[str, Handler] = {
    "GET jobs": job_list.page,
    "GET jobs/{id}": job_page.details,
    "GET jobs/{id}/charts": charts.charts,
    "GET jobs/{id}/curves": charts.curves,
    "GET jobs/{id}/trials": sweep_page.table,
    "GET jobs/{id}/log": files.log,
    "GET jobs/{id}/log/search": files.search,
    "GET jobs/{id}/log/download": files.download_log,
    "GET jobs/{id}/files": files.listing,
    "GET jobs/{id}/files/download": files.download,
    "POST jobs/{id}/files/fetch": files.fetch,
    "POST jobs/{id}/stacks": job_page.stacks,
    "POST jobs/{id}/cancel": job_page.cancel,
    "POST jobs/{id}/retry": job_page.retry,
    "GET choices": run_form.choices,
    "POST plan": run_form.plan,
    "POST start": run_form.start,
    "GET targets": targets_page.targets,
    "POST targets/reconnect": targets_page.reconnect,
    "GET providers": targets_page.providers,
    "POST connect": targets_page.connect,
    "GET cost": cost_page.cost,
    "POST kill-all": cost_page.kill_all,
    "GET errands": _tasks,
    "POST errands/{id}/dismiss": _dismiss,
}


def _json(value: Any, status: int = 200) -> Response:
    text = json.dumps(jsonable(value), separators=(",", ":"))
    return Response(text, status, media_type="application/json")


def _fields(body: bytes) -> dict[str, Any]:
    try:
        fields = json.loads(body or "{}")
    except (ValueError, RecursionError):
        fields = None
    if not isinstance(fields, dict):
        raise DdpwError("The request's body must be a JSON object.")
    return fields


def _answer(handler: Handler, dashboard: Dashboard, request: Request, body: bytes) -> Response:
    try:
        value = handler(
            dashboard, Given({**request.query_params, **_fields(body), **request.path_params})
        )
        return value if isinstance(value, Response) else _json(value)
    except NotYet:
        return _json(None, 202)
    except Exception as error:
        is_missing = isinstance(error, JobNotFoundError | NotFound)
        status = 404 if is_missing else 400 if isinstance(error, DdpwError) else 500
        return _json({"error": explained(error)}, status)


def _route(dashboard: Dashboard, line: str, handler: Handler) -> Route:
    async def endpoint(request: Request) -> Response:
        return await run_in_threadpool(_answer, handler, dashboard, request, await request.body())

    method, path = line.split()
    return Route(f"/api/{path}", endpoint, methods=[method])


def application(dashboard: Dashboard) -> Starlette:
    """Return the web application, with the API's routes and the static pages."""
    # Installers may make each file of a package a link into their cache.
    pages = StaticFiles(
        directory=Path(__file__).with_name("static"), html=True, follow_symlink=True
    )
    return Starlette(
        routes=[*(_route(dashboard, *row) for row in _ROUTES.items()), Mount("/", pages)]
    )
