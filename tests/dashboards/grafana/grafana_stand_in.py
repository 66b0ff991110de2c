"""A loopback stand-in for Grafana, written from the documentation of its HTTP API.

Folders, data sources, dashboards and annotations are kept as the "Folder", "Data source",
"Dashboard" and "Annotations" pages describe, with their status codes. Where those are silent
(409 for a data source's taken name or old version), it follows what Grafana's source replies.
"""

import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

ADMIN, VIEWER = "admin-token", "viewer-token"
NOT_FOUND = 404, {"message": "Not found"}


class GrafanaStandIn(ThreadingHTTPServer):
    """Served under /grafana, as behind a proxy."""

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}/grafana"
        self.folders, self.datasources, self.dashboards, self.annotations = {}, {}, {}, []
        self.writes = []
        self.before_write = lambda path: None  # lets a test play someone else who saves first
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()

    def answer(self, method, path, authorization, body):
        if not path.startswith("/grafana/api/"):
            return 200, "<html>Please sign in</html>"
        if authorization not in (f"Bearer {ADMIN}", f"Bearer {VIEWER}"):
            return 401, {"message": "Unauthorized"}
        path = path.removeprefix("/grafana/api")
        if method != "GET":
            if authorization != f"Bearer {ADMIN}":
                return 403, {"message": "Access denied"}
            self.before_write(path)
            self.writes.append(f"{method} {path}")
        match method, *path.split("/")[1:]:
            case "GET", "folders":
                return 200, [f for f in self.folders.values() if "parentUid" not in f]
            case "GET", "folders", uid:
                return _found(self.folders, uid)
            case "GET", "datasources", "uid", uid:
                return _found(self.datasources, uid)
            case "GET", "dashboards", "uid", uid:
                return _found(self.dashboards, uid)
            case "POST", "folders":
                return self.create_folder(body)
            case "POST", "datasources":
                return self.create_datasource(body)
            case "PUT", "datasources", "uid", uid if uid in self.datasources:
                return self.update_datasource(uid, body)
            case "POST", "dashboards", "db":
                return self.save_dashboard(body)
            case "POST", "annotations" if body.get("text"):
                self.annotations.append(body)
                return 200, {"message": "Annotation added", "id": len(self.annotations)}
        return NOT_FOUND

    def create_folder(self, body):
        if body["uid"] in self.folders:
            return 409, {"message": "a folder with the same uid already exists"}
        self.folders[body["uid"]] = body | {"id": len(self.folders) + 1, "version": 1}
        return 200, self.folders[body["uid"]]

    def create_datasource(self, body):
        if not {"name", "type", "access"} <= body.keys():
            return 400, {"message": "bad request data"}
        if any(body["name"] == other["name"] for other in self.datasources.values()):
            return 409, {"message": "data source with the same name already exists"}
        self.datasources[body["uid"]] = body | {"id": len(self.datasources) + 1, "version": 1}
        return 200, {"datasource": self.datasources[body["uid"]], "message": "Datasource added"}

    def update_datasource(self, uid, body):
        version = self.datasources[uid]["version"]
        if body.get("version", version) < version:
            return 409, {"message": "Datasource has already been updated by someone else"}
        self.datasources[uid] = body | {"version": version + 1}
        return 200, {"datasource": self.datasources[uid], "message": "Datasource updated"}

    def save_dashboard(self, body):
        model, folder = body["dashboard"], body.get("folderUid", "")
        if folder and folder not in self.folders:
            return 400, {"message": "folder not found"}
        others = {uid: d for uid, d in self.dashboards.items() if uid != model["uid"]}
        taken = [(d["meta"]["folderUid"], d["dashboard"]["title"]) for d in others.values()]
        stored = self.dashboards.get(model["uid"], {}).get("dashboard", {})
        if not body.get("overwrite"):
            if (folder, model["title"]) in taken:
                message = "A dashboard with the same name in the folder already exists"
                return 412, {"message": message, "status": "name-exists"}
            if stored and model.get("version") != stored["version"]:
                message = "The dashboard has been changed by someone else"
                return 412, {"message": message, "status": "version-mismatch"}
        assigned = {
            "id": stored.get("id", len(others) + 1),
            "version": stored.get("version", 0) + 1,
        }
        self.dashboards[model["uid"]] = {
            "dashboard": model | assigned,
            "meta": {"folderUid": folder},
        }
        return 200, assigned | {"uid": model["uid"], "status": "success"}


def _found(things, uid):
    return (200, things[uid]) if uid in things else NOT_FOUND


class _Handler(BaseHTTPRequestHandler):
    def respond(self):
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"] or 0)) or "null")
        status, answer = self.server.answer(
            self.command, self.path, self.headers["Authorization"], body
        )
        self.send_response(status)
        self.end_headers()
        self.wfile.write((answer if isinstance(answer, str) else json.dumps(answer)).encode())

    do_GET = do_POST = do_PUT = respond

    def log_message(self, *_):
        pass
