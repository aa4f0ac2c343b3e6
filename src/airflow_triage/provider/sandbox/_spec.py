"""What a Dag's author asks of a sandbox, checked when the Dag is parsed."""

import ipaddress
import re
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field

# Linux takes 128 KiB in one argument or variable.
MAX_ARGUMENT_BYTES = 120_000
_HOST = r"(?i)(\*\.)?([a-z0-9]([a-z0-9-]{0,61}[a-z0-9])?\.)+[a-z][a-z0-9-]{0,62}"


@dataclass(frozen=True)
class SandboxSpec:
    """A sandbox's environment and network. A backend refuses a setting that it cannot enforce.

    :param env: The variables that commands see. The model can read them.
    :param block_network: Allow no connection, except to what the two lists name.
    :param allow_egress_to: Host names, such as `example.com` or `*.example.org`.
    :param allow_egress_to_cidrs: IPv4 ranges, such as `203.0.113.0/24`.
    :param owner: Who may attach to the sandbox from another task; see `dag_run_owner`.
    """

    env: Mapping[str, str] | None = field(default=None, repr=False)
    block_network: bool = True
    allow_egress_to: Sequence[str] | None = None
    allow_egress_to_cidrs: Sequence[str] | None = None
    owner: str | None = None

    def __post_init__(self) -> None:
        for name, value in (self.env or {}).items():
            if not (isinstance(name, str) and name.isidentifier() and name.isascii()):
                raise ValueError(f"env has {name!r}, which is not the name of a shell variable.")
            if not isinstance(value, str) or "\0" in value:
                raise ValueError(f"env[{name!r}] must be a string without NUL characters.")
            if len(f"{name}={value}".encode(errors="replace")) > MAX_ARGUMENT_BYTES:
                raise ValueError(f"env[{name!r}] may have at most {MAX_ARGUMENT_BYTES:,} bytes. Use a file.")
        _check_list("allow_egress_to", self.allow_egress_to, _is_host, "host names such as 'example.com'")
        _check_list(
            "allow_egress_to_cidrs", self.allow_egress_to_cidrs, _is_range, "ranges such as '203.0.113.0/24'"
        )
        if not isinstance(self.block_network, bool):
            raise ValueError(f"block_network must be True or False, not {self.block_network!r}.")
        if not self.block_network and (self.hosts or self.cidrs):
            raise ValueError("block_network=False allows everything. Leave it out to use an allow-list.")

    @property
    def hosts(self) -> list[str]:
        return sorted({host.lower() for host in self.allow_egress_to or ()})

    @property
    def cidrs(self) -> list[str]:
        return sorted({str(ipaddress.IPv4Network(each)) for each in self.allow_egress_to_cidrs or ()})


def _check_list(name: str, items: object, is_valid: Callable[[str], bool], kind: str) -> None:
    if items is None:
        return
    if isinstance(items, str) or not isinstance(items, Collection):
        raise ValueError(f"{name} must be a list of {kind}, not {items!r}.")
    if wrong := [item for item in items if not (isinstance(item, str) and is_valid(item))]:
        raise ValueError(f"{name} takes {kind}, not {wrong[0]!r}.")


def _is_host(text: str) -> bool:
    return len(text) <= 253 and re.fullmatch(_HOST, text) is not None


def _is_range(text: str) -> bool:
    try:
        return ipaddress.IPv4Network(text).prefixlen > 0
    except ValueError:
        return False
