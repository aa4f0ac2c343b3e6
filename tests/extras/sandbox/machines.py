"""What every vendor's stand-in rents out: real bubblewrap sandboxes, set up as the request asked."""

import shlex
import shutil
from dataclasses import dataclass, field

from airflow_triage.provider.sandbox import BubblewrapSandboxBackend, SandboxSpec
from tests.needs import need

HOST = BubblewrapSandboxBackend(disk_mb=64)


def require_bubblewrap():
    need(shutil.which("bwrap"), "bubblewrap")


@dataclass
class Machines:
    running: dict = field(default_factory=dict)
    requests: list = field(default_factory=list)
    """Each request to create one, as the vendor would see it."""
    faults: dict = field(default_factory=dict)
    """Ways to misbehave, which each stand-in names."""
    commands: int = 0

    def start(self, name, request, *, env, online):
        self.requests.append(request)
        self.running[name] = HOST.create(spec=SandboxSpec(env=env, block_network=not online))

    def run(self, name, argv, stdin=b""):
        """No vendor's timeout is played, so a backend must stop its commands itself."""
        self.commands += 1
        ended = HOST._run(self.running[name], shlex.join(argv).encode(), stdin, 60, 16 << 20)
        return ended.exit_code, ended.stdout, ended.stderr

    def write(self, name, path, data):
        HOST.write_file(self.running[name], path, data)

    def stop(self, name):
        HOST.destroy(self.running.pop(name))

    def reset(self):
        for name in [*self.running]:
            self.stop(name)
        self.requests.clear()
        self.faults.clear()
        self.commands = 0
