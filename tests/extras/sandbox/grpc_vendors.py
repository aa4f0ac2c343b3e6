"""Stand-ins for Modal and OpenShell, on the protobuf definitions in their SDKs."""

import base64
import json
import time
import uuid
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import grpc
from google.protobuf.message_factory import GetMessageClass

from tests.extras.sandbox.http_vendors import KEY


@contextmanager
def serving_grpc(vendor):
    """Serve each method that `vendor` has. It takes the request and the call, and returns fields."""
    server = grpc.server(
        ThreadPoolExecutor(8), options=[("grpc.max_receive_message_length", vendor.max_request)]
    )
    for service in vendor.services():
        found = {
            m.name: handler(getattr(vendor, m.name), m) for m in service.methods if hasattr(vendor, m.name)
        }
        server.add_generic_rpc_handlers([grpc.method_handlers_generic_handler(service.full_name, found)])
    vendor.url = f"http://127.0.0.1:{server.add_insecure_port('127.0.0.1:0')}"
    server.start()
    try:
        yield vendor.url
    finally:
        server.stop(0)


def handler(function, method):
    kind = (
        grpc.unary_stream_rpc_method_handler
        if method.server_streaming
        else grpc.unary_unary_rpc_method_handler
    )
    response = GetMessageClass(method.output_type)
    return kind(
        function,
        GetMessageClass(method.input_type).FromString,
        lambda fields: response(**fields).SerializeToString(),
    )


def require(machines, name, call):
    if name not in machines.running:
        call.abort(grpc.StatusCode.NOT_FOUND, "No such sandbox")


class Modal:
    max_request = 4 << 20

    def __init__(self, machines):
        self.machines, self.tags, self.execs = machines, {}, {}

    def services(self):
        from modal_proto import api_pb2, task_command_router_pb2

        return [s for m in (api_pb2, task_command_router_pb2) for s in m.DESCRIPTOR.services_by_name.values()]

    def AppGetOrCreate(self, request, call):
        if dict(call.invocation_metadata())["x-modal-token-secret"] != KEY:
            call.abort(grpc.StatusCode.UNAUTHENTICATED, "Token not found")
        return {"app_id": "ap-1"}

    def AuthTokenGet(self, request, call):
        claims = base64.urlsafe_b64encode(json.dumps({"exp": int(time.time()) + 3600}).encode()).decode()
        return {"token": f"e30.{claims}.x"}

    def EnvironmentGetOrCreate(self, request, call):
        return {
            "environment_id": "en-1",
            "metadata": {"name": "main", "settings": {"image_builder_version": "2025.06"}},
        }

    def ImageGetOrCreate(self, request, call):
        return {"image_id": "im-1", "result": {"status": "GENERIC_STATUS_SUCCESS"}}

    def SandboxCreateV2(self, request, call):
        name, network = f"sb-{uuid.uuid4().hex[:26]}", request.definition.network_access
        env = {key: value for source in request.secret_sources for key, value in source.env.contents.items()}
        self.machines.start(name, request, env=env, online=network.network_access_type == network.OPEN)
        self.tags[name] = request.tags
        return {"sandbox_id": name, "task_id": f"ta-{name[3:]}"}

    def SandboxWaitV2(self, request, call):
        has_ended = request.sandbox_id not in self.machines.running
        return {"result": {"status": "GENERIC_STATUS_TERMINATED"}} if has_ended else {}

    def SandboxGetTaskIdV2(self, request, call):
        require(self.machines, request.sandbox_id, call)
        return {"task_id": f"ta-{request.sandbox_id[3:]}"}

    def SandboxGetCommandRouterAccess(self, request, call):
        return {"url": self.url, "jwt": self.AuthTokenGet(request, call)["token"]}

    def SandboxTagsGetV2(self, request, call):
        return {"tags": self.tags[request.sandbox_id]}

    def SandboxTagsSetV2(self, request, call):
        self.tags[request.sandbox_id] = request.tags
        return {}

    def SandboxTerminateV2(self, request, call):
        require(self.machines, request.sandbox_id, call)
        self.machines.stop(request.sandbox_id)
        return {}

    def TaskExecStart(self, request, call):
        require(self.machines, f"sb-{request.task_id[3:]}", call)
        self.execs[request.exec_id] = [f"sb-{request.task_id[3:]}", request.command_args, b""]
        return {}

    def TaskExecStdinWrite(self, request, call):
        self.execs[request.exec_id][2] += request.data
        return {}

    def TaskExecStdioRead(self, request, call):
        _, out, _ = self.machines.run(*self.execs.pop(request.exec_id))
        return ({"data": out[at : at + 65536]} for at in range(0, len(out), 65536))


class OpenShell:
    max_request = 1 << 20

    def __init__(self, machines):
        self.machines, self.policies = machines, {}

    def services(self):
        from openshell._proto import openshell_pb2

        return openshell_pb2.DESCRIPTOR.services_by_name.values()

    def CreateSandbox(self, request, call):
        if len(request.name) > 19:
            call.abort(grpc.StatusCode.INVALID_ARGUMENT, "The name is too long")
        self.machines.start(request.name, request, env=dict(request.spec.environment), online=False)
        self.policies[request.name] = request.spec.policy
        return self.GetSandbox(request, call)

    def GetSandbox(self, request, call):
        require(self.machines, request.name, call)
        names = {"id": request.name, "name": request.name}
        return {"sandbox": {"metadata": names, "status": {"phase": "SANDBOX_PHASE_READY"}}}

    def GetSandboxConfig(self, request, call):
        require(self.machines, request.name, call)
        own = {"policy_source": "POLICY_SOURCE_SANDBOX", "configuration_admitted": True}
        return own | {"policy": self.policies[request.name]} | self.machines.faults.get("config", {})

    def ExecSandbox(self, request, call):
        require(self.machines, request.sandbox, call)
        if max(map(len, request.command)) > 32 << 10:
            call.abort(grpc.StatusCode.INVALID_ARGUMENT, "An argument is too long")
        code, out, err = self.machines.run(request.sandbox, request.command, request.stdin)
        yield {"stderr": {"data": err}}
        yield from ({"stdout": {"data": out[at : at + 65536]}} for at in range(0, len(out), 65536))
        yield {"exit": {"exit_code": code}}

    def DeleteSandbox(self, request, call):
        if request.name in self.machines.running or not request.allow_missing:
            require(self.machines, request.name, call)
            self.machines.stop(request.name)
        return {}
