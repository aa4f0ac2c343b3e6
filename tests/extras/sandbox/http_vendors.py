"""Stand-ins for Boat, Islo and OpenSandbox, after their SDKs' routes and models, and for the sbx program."""

import argparse
import email
import json
import marshal
import random
import sys
import uuid
from pathlib import Path
from urllib.parse import parse_qs, urlsplit

NOW = "2026-10-19T00:00:00Z"
KEY = "stand-in-key"


def route(exchange):
    return [exchange.command, *urlsplit(exchange.path).path.strip("/").split("/")]


def body_of(exchange):
    return exchange.rfile.read(int(exchange.headers["Content-Length"]))


def parts_of(exchange):
    head = f"Content-Type: {exchange.headers['Content-Type']}\r\n\r\n".encode()
    parts = email.message_from_bytes(head + body_of(exchange)).get_payload()
    return {
        part.get_param("name", header="content-disposition"): part.get_payload(decode=True) for part in parts
    }


class Boat:
    def __init__(self, machines):
        self.machines, self.by_key, self.networks = machines, {}, {}

    def __call__(self, exchange):
        machines, faults = self.machines, self.machines.faults
        if exchange.headers["Authorization"] != f"Bearer {KEY}":
            return exchange.reply(401, self.error(401, "unauthorized"))
        match route(exchange):
            case "POST", "sandboxes":
                body, key = exchange.json(), exchange.headers["Idempotency-Key"]
                if key not in self.by_key:
                    name = self.by_key[key] = "bx_" + "".join(random.choices("abcdefgh23456789", k=8))
                    self.networks[name] = faults.get("network", body["network"])
                    machines.start(name, body, env=body["env"], online=self.networks[name]["mode"] == "open")
                if not faults.pop("lose create", False):
                    created = self.sandbox(self.by_key[key], "provisioning")
                    exchange.reply(202, created | {"type": "sandbox.created", "status": "provisioning"})
            case _, "sandboxes", name, *_ if name not in machines.running:
                exchange.reply(404, self.error(404, "not_found"))
            case "GET", "sandboxes", name:
                exchange.reply(200, self.sandbox(name, "ready"))
            case "GET", "sandboxes", name, "network":
                status = "none" if self.networks[name]["mode"] == "open" else "enforced"
                network = self.networks[name] | {"status": faults.get("status", status), "updatedAt": None}
                exchange.reply(200, {"ok": True, "type": "network.info", "network": network})
            case "POST", "sandboxes", name, "commands":
                body = exchange.json()
                stdin = (body.get("stdin") or "").encode()
                code, out, err = machines.run(name, ["bash", "-c", body["command"]], stdin)
                result = {"exitCode": code, "stdout": out.decode(), "stderr": err.decode(), "timedOut": False}
                if not faults.pop("lose command", False):
                    exchange.reply(
                        200, {"ok": True, "type": "command.finished", "success": not code, **result}
                    )
            case "DELETE", "sandboxes", name if exchange.headers["X-Ascii-Confirm-Delete"] == name:
                machines.stop(name)
                operation = {"id": f"bdop_{uuid.uuid4().hex}", "kind": "sandbox", "targetId": name}
                operation |= {
                    "reason": "explicit",
                    "status": "pending",
                    "attemptCount": 0,
                    "requestedAt": NOW,
                }
                exchange.reply(202, {"ok": True, "type": "sandbox.deleting", "operation": operation})
        return None

    def sandbox(self, name, state):
        flags = {"desktopAvailable": False, "snapshotAvailable": False}
        return {
            "ok": True,
            "type": "sandbox.info",
            "sandbox": {"id": name, "name": name, "state": state, **flags},
        }

    def error(self, status, code):
        error = {"code": code, "message": code, "status": status}
        return {"ok": False, "type": "sandbox.error", "requestId": "r", "error": error, **error}


class Islo:
    def __init__(self, machines):
        self.machines, self.results = machines, {}

    def __call__(self, exchange):
        machines = self.machines
        match route(exchange):
            case "POST", "auth", "token":
                is_known = exchange.json()["access_key"] == KEY
                exchange.reply(*((200, {"session_token": "session"}) if is_known else (401, {})))
            case _ if exchange.headers["Authorization"] != "Bearer session":
                exchange.reply(401, {"code": "AUTH_REQUIRED", "message": "Who are you?"})
            case "POST", "sandboxes":
                body = exchange.json()
                machines.start(body["name"], body, env=body["env"], online=body["internet_enabled"])
                exchange.reply(201, self.sandbox(body["name"], "starting"))
            case _, "sandboxes", name, *_ if name not in machines.running:
                exchange.reply(404, {"code": "SANDBOX_NOT_FOUND", "message": "No such sandbox"})
            case "GET", "sandboxes", name:
                exchange.reply(200, self.sandbox(name, machines.faults.get("status", "running")))
            case "POST", "sandboxes", name, "files":
                path = parse_qs(urlsplit(exchange.path).query)["path"][0]
                machines.write(name, path, parts_of(exchange)["file"])
                exchange.reply(200, {"status": "ok"})
            case "POST", "sandboxes", name, "exec":
                code, out, err = machines.run(name, exchange.json()["command"])
                key = uuid.uuid4().hex
                running = {
                    "exec_id": key,
                    "status": "running",
                    "stdout": "",
                    "stderr": "",
                    "truncated": False,
                }
                ended = {"status": "completed", "exit_code": code, "truncated": len(out) > 1 << 20}
                streams = {"stdout": out[-(1 << 20) :].decode(), "stderr": err.decode()}
                self.results[key] = [running | ended | streams, running]
                if not machines.faults.pop("lose command", False):
                    exchange.reply(200, {"exec_id": key, "sandbox_id": name, "status": "started"})
            case "GET", "sandboxes", name, "exec", key:
                exchange.reply(200, self.results[key].pop())
            case "DELETE", "sandboxes", name:
                machines.stop(name)
                exchange.reply(204, b"")

    def sandbox(self, name, status):
        return {"id": name, "name": name, "image": "default", "status": status, "created_at": NOW}


class OpenSandbox:
    def __init__(self, machines):
        self.machines, self.policies = machines, {}

    def __call__(self, exchange):
        machines, faults = self.machines, self.machines.faults
        if exchange.headers["OPEN-SANDBOX-API-KEY"] != KEY:
            return exchange.reply(401, {"code": "INVALID_API_KEY", "message": "Who are you?"})
        match route(exchange):
            case "POST", "v1", "sandboxes":
                body, name = exchange.json(), uuid.uuid4().hex
                self.policies[name] = faults.get("policy", body.get("networkPolicy"))
                machines.start(name, body, env=body.get("env"), online=not self.policies[name])
                created = {"id": name, "status": {"state": "Running"}, "createdAt": NOW}
                exchange.reply(202, created | {"entrypoint": body["entrypoint"]})
            case _, "v1", "sandboxes", name, *_ if name not in machines.running:
                exchange.reply(404, {"code": "SANDBOX_NOT_FOUND", "message": "No such sandbox"})
            case "GET", "v1", "sandboxes", name, "endpoints", port:
                exchange.reply(
                    200, {"endpoint": f"{exchange.headers['Host']}/v1/sandboxes/{name}/proxy/{port}"}
                )
            case "GET", *_, "44772", "ping":
                exchange.reply(200, {})
            case "GET", *_, name, "proxy", "18080", "policy" if self.policies[name]:
                exchange.reply(
                    200, {"enforcementMode": faults.get("mode", "dns+nft"), "policy": self.policies[name]}
                )
            case "POST", *_, name, "proxy", "44772", "files", "upload":
                parts = parts_of(exchange)
                machines.write(name, json.loads(parts["metadata"])["path"], parts["file"])
                exchange.reply(200, {})
            case "POST", *_, name, "proxy", "44772", "command":
                code, out, _ = machines.run(name, ["bash", "-c", exchange.json()["command"]])
                failed = {"type": "error", "error": {"ename": "CommandExecError", "evalue": str(code)}}
                # One event for each line, without its newline.
                events = [{"type": "stdout", "text": line} for line in out.decode().splitlines()]
                events.append(failed if code else {"type": "execution_complete", "execution_time": 1})
                stream = "".join(f"data: {json.dumps(event | {'timestamp': 1})}\n\n" for event in events)
                if not faults.pop("lose command", False):
                    exchange.reply(200, stream.encode(), {"Content-Type": "text/event-stream"})
            case "DELETE", "v1", "sandboxes", name:
                machines.stop(name)
                exchange.reply(204, b"")
            case _:
                exchange.reply(502, {"code": "BAD_GATEWAY", "message": "Nothing listens there"})
        return None


class Sbx:
    """Parses as Docker's reference describes. The program only passes its arguments and stdin here."""

    PROGRAM = """#!{python} -IS
import _socket, marshal, sys
body = marshal.dumps((sys.argv[1:], sys.stdin.buffer.read() if "-i" in sys.argv else b""))
server = _socket.socket()
server.connect(("127.0.0.1", {port}))
server.sendall(b"POST / HTTP/1.0\\r\\nContent-Length: %d\\r\\n\\r\\n" % len(body) + body)
answer = b"".join(iter(lambda: server.recv(1 << 20), b""))
code, out, err = marshal.loads(answer.partition(b"\\r\\n\\r\\n")[2])
sys.stdout.buffer.write(out), sys.stderr.buffer.write(err)
sys.exit(code)
"""

    def __init__(self, machines):
        self.machines = machines
        self.create = argparse.ArgumentParser()
        for argument in ("--name", "--template", "--memory", "--cpus", "agent", "path"):
            self.create.add_argument(argument)

    def install(self, path, url):
        path.write_text(self.PROGRAM.format(python=Path(sys.executable).resolve(), port=urlsplit(url).port))
        path.chmod(0o755)

    def __call__(self, exchange):
        exchange.reply(200, marshal.dumps(self.answer(*marshal.loads(body_of(exchange)))))

    def answer(self, arguments, stdin):
        machines = self.machines
        match arguments:
            case "create", *rest:
                request = vars(self.create.parse_args(rest))
                machines.start(request["name"], request, env={}, online=machines.faults.get("allow-all"))
            case "policy", "allow", "network", "--sandbox", name, resources if name in machines.running:
                machines.requests[-1]["allowed"] = resources.split(",")
            case "exec", "-i", name, *command if name in machines.running:
                return machines.run(name, command, stdin)
            case "rm", "-f", name if name in machines.running and not machines.faults.get("stuck"):
                machines.stop(name)
            case ["ls"]:
                return (
                    0,
                    "\n".join(["SANDBOX AGENT", *(f"{n} shell" for n in machines.running)]).encode(),
                    b"",
                )
            case _:
                return 1, b"", b"ERROR: no such sandbox or command"
        return 0, b"", b""
