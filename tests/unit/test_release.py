import json

import pytest
from click.testing import CliRunner

from ackmark.cli import main
from ackmark_stacks import release
from ackmark_stacks.config import parse_config, read_stack_file

STACK_FILE = """
config:
  ackmark:production: true
  ackmark:sources: {stripe: {kind: stripe}}
  ackmark:consumers: {loyalty: {handler: "shop.loyalty:consumer", objective: 30m}}
  ackmark:alerts: {urls: [{secure: "v1:abc"}]}
  ackmark:bundle: {requirements: handlers.txt, include: [common]}
  ackmark:gate: {events: [{source: stripe, file: samples/paid.txt}]}
"""
FILES = {
    "Pulumi.prod.yaml": STACK_FILE,
    "shop/loyalty.py": "POINTS = 10\n",
    "shop/migrations/0001.sql": "CREATE TABLE points ();\n",
    "common/rates.json": "{}",
    "samples/paid.txt": '{\n  "id": "evt_1"\n}\n',
    "handlers.txt": "idna==3.10\n",
}
PASSED = [{"id": criterion, "verdict": "pass"} for criterion in release.CRITERIA]


@pytest.fixture
def project(tmp_path):
    for name, text in FILES.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    (tmp_path / "build/gate").mkdir(parents=True)
    write_report(tmp_path)
    return tmp_path


def config_of(project, **changes):
    return parse_config(read_stack_file(project / "Pulumi.prod.yaml") | changes)


def write_report(project, **changes):
    report = {"version": 1, "verdict": "pass", "criteria": PASSED}
    report |= {"only": None, "sabotage": None, "stack": None}
    report["fingerprint"] = release.fingerprint(config_of(project), project)
    (project / "build/gate/report.json").write_text(json.dumps(report | changes))


def verify(project):
    arguments = [project / "build/gate/report.json", "--config", project / "Pulumi.prod.yaml"]
    return CliRunner().invoke(main, ["verify", *map(str, arguments)])


def test_a_whole_pass_for_this_code_releases(project):
    assert verify(project).exit_code == 0
    assert release.unmet_demands(config_of(project), project) == []


@pytest.mark.parametrize(
    ("changes", "reason"),
    [
        ({"verdict": "inconclusive"}, "its verdict is 'inconclusive'"),
        ({"criteria": PASSED[:-1]}, "it lacks AC-070"),
        ({"criteria": [{"id": "AC-041", "verdict": "fail"}, *PASSED]}, "'AC-041' has the verdict"),
        ({"only": list(release.CRITERIA)}, "--only"),
        ({"sabotage": "skip-authentication"}, "--sabotage"),
        ({"stack": "staging"}, "against the deployed stack"),
        (
            {
                "checks": [
                    {
                        "what": "Unreached",
                        "measured": "1",
                        "verdict": "inconclusive",
                        "evidence": ["award"],
                    }
                ]
            },
            "Unreached: 1; award",
        ),
    ],
)
def test_anything_less_does_not(project, changes, reason):
    write_report(project, **changes)
    result = verify(project)
    assert result.exit_code == 1
    assert reason in result.stderr
    assert reason in release.unmet_demands(config_of(project), project)[0]


@pytest.mark.parametrize("name", FILES)
def test_a_change_to_the_config_or_to_any_shipped_file_voids_the_report(project, name):
    changed = STACK_FILE.replace("30m", "31m") if name.endswith(".yaml") else FILES[name] + "# x"
    (project / name).write_text(changed)
    result = verify(project)
    assert result.exit_code == 1
    assert "other code or another config" in result.stderr


def test_line_endings_caches_and_decrypted_alert_urls_do_not(project):
    for name, text in FILES.items():
        if not name.endswith(".json"):
            (project / name).write_text(text, "utf-8-sig", newline="\r\n")
    (project / "shop/__pycache__").mkdir()
    (project / "shop/__pycache__/loyalty.pyc").touch()
    as_pulumi_sees_it = config_of(project, alerts={"urls": ["https://pager.internal/key"]})
    assert release.unmet_demands(as_pulumi_sees_it, project) == []


@pytest.mark.parametrize("text", ["", "<html>", '{"verdict": "pass"}', '{"version": 2}'])
def test_another_file_is_a_usage_error(project, text):
    (project / "build/gate/report.json").write_text(text)
    result = verify(project)
    assert result.exit_code == 2
    assert "is not the gate's report.json" in result.stderr


def test_the_report_can_be_waived_but_an_alert_target_cannot(project):
    (project / "build/gate/report.json").unlink()
    alerts = {"emails": ["oncall@example.com"], "urls": ["https://pager.example.org:8443/key"]}
    config = config_of(project, gate={"required": False}, alerts=alerts)
    [demand] = release.unmet_demands(config, project)
    assert demand.startswith("ackmark:alerts")
    assert release.unmet_demands(config_of(project, production=False), project) == []


@pytest.mark.parametrize(
    ("content", "problem"),
    [
        (None, "No such file"),
        (b" \n", "is empty"),
        ("{}".encode("utf-16"), "is not UTF-8"),
        (b"x" * (release.MOST_PAYLOAD_BYTES + 1), "is over 700 KiB"),
    ],
    ids=["absent", "empty", "UTF-16", "too large"],
)
def test_a_payload_that_cannot_be_read_is_named_with_the_cause(project, content, problem):
    file = project / "samples/paid.txt"
    file.unlink() if content is None else file.write_bytes(content)
    result = verify(project)
    assert result.exit_code == 2
    assert "ackmark:gate.events[0].file" in result.stderr and problem in result.stderr


def test_a_payload_for_an_unknown_source_is_refused(project):
    (project / "Pulumi.prod.yaml").write_text(STACK_FILE.replace("source: stripe", "source: strpe"))
    assert (
        "events[0].source: there is no source 'strpe'; there are stripe" in verify(project).stderr
    )
