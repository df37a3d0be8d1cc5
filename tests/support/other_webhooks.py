"""Stands in for the webhooks of other schedulers, on loopback."""

import base64
import json
import ssl
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import trustme


@contextmanager
def claiming_webhooks(control_plane, *names):
    """Each gives the pods labelled `claim: NAME` to the scheduler NAME, unless they have one, as HAMi and GKE do."""

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            review = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            request = review.pop("request")
            review["response"] = {"uid": request["uid"], "allowed": True}
            if request["object"]["spec"]["schedulerName"] == "default-scheduler":
                name = request["object"]["metadata"]["labels"]["claim"]
                patch = json.dumps([{"op": "add", "path": "/spec/schedulerName", "value": name}])
                review["response"] |= {"patchType": "JSONPatch", "patch": base64.b64encode(patch.encode()).decode()}
            self.send_response(200)
            self.send_header("Content-Type", "application/json")
            self.end_headers()
            self.wfile.write(json.dumps(review).encode())

    authority, context = trustme.CA(), ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    authority.issue_cert("127.0.0.1").configure_cert(context)
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.socket = context.wrap_socket(server.socket, server_side=True)
        threading.Thread(target=server.serve_forever, args=[0.02], daemon=True).start()
        bundle = base64.b64encode(authority.cert_pem.bytes()).decode()
        for name in names:
            entry = {
                "name": f"{name}.claim.test",
                "admissionReviewVersions": ["v1"],
                "sideEffects": "None",
                "clientConfig": {"url": f"https://127.0.0.1:{server.server_port}", "caBundle": bundle},
                "rules": [{"operations": ["CREATE"], "apiGroups": [""], "apiVersions": ["v1"], "resources": ["pods"]}],
                "objectSelector": {"matchLabels": {"claim": name}},
            }
            head = {
                "apiVersion": "admissionregistration.k8s.io/v1",
                "kind": "MutatingWebhookConfiguration",
                "metadata": {"name": name},
            }
            control_plane.create(head | {"webhooks": [entry]})
        yield
        server.shutdown()
