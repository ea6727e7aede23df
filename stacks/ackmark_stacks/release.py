"""What a production deployment demands: a passing gate for this very code, and someone to page."""

import hashlib
from pathlib import Path
from typing import Literal

import msgspec
from msgspec import Struct

from ackmark.errors import AckmarkError, ConfigError
from ackmark.settings import SMOKE_SOURCE
from ackmark.support.text import printable
from ackmark_stacks import shipped
from ackmark_stacks.model import Alerts, Gate, StackConfig
from ackmark_stacks.stack_file import ENCRYPTED_URL

CRITERIA = tuple(f"AC-{number:03}" for number in range(41, 71))
MOST_PAYLOAD_BYTES = 700 * 1024
"""As much as the ingress takes."""

_RESERVED_DOMAINS = (
    ".example.com",
    ".example.org",
    ".example.net",
    ".example",
    ".invalid",
    ".test",
)


class NotReleasable(AckmarkError):
    pass


class _Criterion(Struct, frozen=True):
    id: str
    verdict: str


class _Check(Struct, frozen=True):
    what: str
    measured: str
    verdict: str
    evidence: list[str] = []


class _Report(Struct, frozen=True):
    version: Literal[1]
    verdict: str
    criteria: list[_Criterion]
    only: list[str] | None
    sabotage: str | None
    stack: str | None
    fingerprint: str
    checks: list[_Check] = []


def gate_payloads(config: StackConfig, directory: Path) -> list[bytes]:
    """The files of `ackmark:gate.events`, the same however an editor or a checkout saved them."""
    bodies = []
    for n, event in enumerate(config.gate.events):
        key, path = f"ackmark:gate.events[{n}]", directory / event.file
        if event.source not in (known := sorted(config.sources.keys() - {SMOKE_SOURCE})):
            problem = f"there is no source {event.source!r}; there are {', '.join(known)}"
            raise ConfigError(f"{key}.source: {problem}")
        try:
            if path.stat().st_size > MOST_PAYLOAD_BYTES:
                raise ConfigError(f"{key}.file: {path} is over {MOST_PAYLOAD_BYTES // 1024} KiB")
            text = path.read_text("utf-8-sig").strip()
        except OSError as error:
            raise ConfigError(f"{key}.file: {path}: {error.strerror}") from None
        except UnicodeDecodeError:
            raise ConfigError(f"{key}.file: {path} is not UTF-8") from None
        if not text:
            raise ConfigError(f"{key}.file: {path} is empty")
        bodies.append(text.encode())
    return bodies


def fingerprint(config: StackConfig, directory: Path) -> str:
    """Of the config, the code that ships, the components that declare it, and the payloads."""
    # Alert URLs are encrypted in the file and plain under Pulumi, so targets are left out.
    alerts = Alerts(unattributed_percent=config.alerts.unattributed_percent)
    tested = msgspec.structs.replace(config, alerts=alerts, gate=Gate(events=config.gate.events))
    components = shipped.files_under(Path(__file__).parent, "ackmark_stacks")
    parts = [
        tested,
        shipped.code_digest(config, directory),
        shipped.digest({name: path for name, path in components if path.suffix == ".py"}),
        gate_payloads(config, directory),
    ]
    return hashlib.sha256(msgspec.json.encode(parts, order="deterministic")).hexdigest()


def objections(path: Path, config: StackConfig, directory: Path) -> list[str]:
    """Why this report does not release this code and config. Empty if it does."""
    try:
        report = msgspec.json.decode(path.read_text("utf-8-sig"), type=_Report)
    except OSError as error:
        raise ConfigError(f"{path}: {error.strerror}") from None
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError) as error:
        raise ConfigError(f"{path} is not the gate's report.json: {error}") from None
    found = []
    if report.verdict != "pass":
        found.append(f"its verdict is {report.verdict!r}")
    if missing := sorted(set(CRITERIA) - {criterion.id for criterion in report.criteria}):
        found.append(f"it lacks {', '.join(missing)}")
    found += [
        f"{c.id!r} has the verdict {c.verdict!r}" for c in report.criteria if c.verdict != "pass"
    ]
    found += [
        printable("; ".join([f"{check.what}: {check.measured}", *check.evidence]))
        for check in report.checks
        if check.verdict != "pass"
    ]
    if report.only is not None:
        found.append("it was run with --only")
    if report.sabotage is not None:
        found.append(f"it was run with --sabotage {report.sabotage!r}")
    if report.stack is not None:
        found.append(f"it was run against the deployed stack {report.stack!r}")
    if report.fingerprint != fingerprint(config, directory):
        found.append("it was made for other code or another config")
    return found


def has_alert_target(config: StackConfig) -> bool:
    """An address under a domain that is reserved for examples reaches nobody."""
    if any(url.startswith(ENCRYPTED_URL) for url in config.alerts.urls):
        return True
    hosts = [email.rpartition("@")[2] for email in config.alerts.emails]
    hosts += [url.split("/")[2].rpartition("@")[2].partition(":")[0] for url in config.alerts.urls]
    return any(not f".{host.lower()}".endswith(_RESERVED_DOMAINS) for host in hosts)


def unmet_demands(config: StackConfig, directory: Path) -> list[str]:
    """What stops `pulumi up`. A stack that is not production demands nothing."""
    if not config.production:
        return []
    unmet = []
    if not has_alert_target(config):
        unmet.append("ackmark:alerts has no real address or URL, so the alarms would go nowhere")
    if config.gate.required:
        try:
            found = objections(directory / config.gate.report, config, directory)
        except ConfigError as error:
            found = [str(error)]
        if found:
            unmet.append(
                f"ackmark:gate.report does not release this stack ({'; '.join(found)});"
                " run `ackmark gate --config` on this stack's file"
            )
    return unmet
