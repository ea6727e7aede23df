import dataclasses
import json
import threading
import time
from datetime import UTC, datetime

import pytest
from msgspec.structs import replace

from ackmark.aws.clients import local_session
from ackmark.errors import DependencyError, Park
from ackmark.facts import Grant, Link
from ackmark.routing.router import Router
from ackmark.senders.base import Authenticated, PartlyDeferred, PartlyRead, Reading
from ackmark.senders.recovery import Recovered
from ackmark.settings import Timings
from ackmark.storage.archive import Archive
from ackmark.storage.erasures import Register
from ackmark.telemetry import Log
from ackmark_simulator.local.emulator.control import AwsFault
from support.pipeline import Pipeline, envelope, in_a_minute, message


def processor(delivery):
    match delivery.body:
        case b"unreadable":
            raise Park("the body is not JSON")
        case b"waits":
            raise DependencyError("the store's API is down")
        case b"partly":
            raise PartlyRead("the order is missing", Reading("state"))
        case b"partly waits":
            raise PartlyDeferred("the orders cannot be read", Reading("state"))
        case b"grants and waits":
            now = datetime.now(UTC)
            grant = Grant(
                environment="production", occurred_at=now, account="a", feature="pro", until=now
            )
            raise PartlyDeferred("the rest cannot be read", Reading("state", (grant,)))
        case b"bug":
            raise KeyError("card 4242")
        case b"surrogate":
            return Reading("\ud800")
        case b"noncharacter":
            return Reading("\uffff")
    return Reading("read")


@pytest.fixture
def pipeline(emulator):
    yield Pipeline(emulator)
    emulator.inject([])


@pytest.fixture
def router(pipeline):
    return Router(
        processors={"shop": processor},
        inbox=pipeline.inbox,
        archive=pipeline.archive,
        parking=pipeline.parking,
        sns=pipeline.sns,
        topic_arn=pipeline.topic,
        timings=Timings(),
        log=Log("test", "router"),
    )


def kept(router, *contents, deadline=None):
    delays = router.route([message(content) for content in contents], deadline or in_a_minute())
    return sorted(waiting.envelope().id for waiting in delays)


def test_one_bad_event_never_holds_up_its_batch(router, pipeline, capsys):
    bodies = ["fine", "unreadable", "waits", "bug", "surrogate", "noncharacter"]
    events = [envelope(body, body.encode()) for body in bodies]
    nameless = Authenticated.of(None, b"x", "k").envelope("shop", "standard-webhooks", b"x")
    orphan = envelope("a/../b", source="gone")

    assert kept(router, *events, nameless, orphan, "not an envelope") == ["waits"]

    assert [(e.id, e.type) for e in pipeline.published()] == [
        ("fine", "read"),
        ("noncharacter", "\uffff"),
    ]
    reasons = {id: parked.parked_reason for id, parked in pipeline.parked().items()}
    assert reasons.pop("bug").startswith("the processor failed: KeyError")
    assert reasons.pop("surrogate").startswith("the processor failed")
    assert reasons == {
        "unreadable": "the body is not JSON",
        nameless.id: "the event has no usable ID",
        "a/../b": "the source has no processor",
    }
    assert len(pipeline.archived()) == 7
    assert list(pipeline.dead_letters()) == ["not an envelope"]
    logs = capsys.readouterr().out
    assert "4242" not in logs
    assert any("DeferredAge" in json.loads(line) for line in logs.splitlines())


def test_only_a_control_source_changes_access_and_only_in_known_sources(router, pipeline):
    def linking(delivery):
        terms = {"environment": "production", "occurred_at": delivery.received_at, "account": "a"}
        return Reading("link", (Link(**terms, store=delivery.id, linked_id="1"),))

    router = dataclasses.replace(router, processors={"shop": linking, "backend": linking})
    own = [envelope(id, source="backend", kind="control") for id in ("shop", "shpo")]
    assert kept(router, *own, envelope("backend", kind="mine:Kind")) == []

    assert [each.id for each in pipeline.published()] == ["shop"]
    assert {id: parked.parked_reason for id, parked in pipeline.parked().items()} == {
        "shpo": "the link's `source` is not one of the stack's",
        "backend": "only a source of the kind control can grant, revoke, clear or link",
    }


def test_a_body_too_large_for_sns_travels_as_a_pointer(router, pipeline):
    sizes = {"large": 700 * 1024, "a": 150_000, "b": 150_000}
    assert kept(router, *(envelope(id, b"\xff" * size) for id, size in sizes.items())) == []

    published = {each.id: each for each in pipeline.published()}
    assert published["large"].body == b""
    assert {id: len(pipeline.archive.resolve(e).body) for id, e in published.items()} == sizes


def test_nothing_is_published_that_was_not_archived(router, pipeline, capsys):
    homeless = dataclasses.replace(router, archive=Archive(pipeline.archive.s3, "no-such-bucket"))
    assert kept(homeless, envelope("a")) == ["a"]
    assert '"event_id":"a"' in capsys.readouterr().out
    assert pipeline.published() == []


def test_an_archive_write_that_the_monitor_could_miss_is_made_again(router, pipeline):
    assert kept(dataclasses.replace(router, timings=Timings(archive_lag=0)), envelope("a")) == ["a"]
    assert pipeline.published() == []


def test_only_entries_that_sns_took_are_done(router, pipeline, emulator):
    session = local_session()
    session.set_credentials("router", "local")
    sns = session.create_client("sns", "us-east-1", endpoint_url=emulator.url)
    emulator.inject([AwsFault(effect="fail-entries", operation="sns:Publish*")])

    assert kept(dataclasses.replace(router, sns=sns), envelope("a"), envelope("b")) == ["b"]
    assert [each.id for each in pipeline.published()] == ["a"]


def test_a_hanging_store_does_not_hold_up_another(router, pipeline, capsys):
    release = threading.Event()
    processors = {"shop": processor, "slow": lambda _: release.wait(30) and Reading("late")}
    slow = [envelope(f"slow-{n:02}", source="slow") for n in range(20)]
    both = dataclasses.replace(router, processors=processors)

    waiting = kept(both, *slow, envelope("a"), deadline=time.monotonic() + 3)
    release.set()

    assert waiting == [each.id for each in slow]
    assert '"event_id":"slow-19"' in capsys.readouterr().out
    assert [each.id for each in pipeline.published()] == ["a"]


def test_a_replayed_event_leaves_parking_only_once_it_is_published(router, pipeline):
    kept(dataclasses.replace(router, processors={}), envelope("a"), envelope("b"))
    again = {"replayed_at": datetime.now(UTC), "parked_reason": "the source has no processor"}

    kept(router, envelope("a", **again), envelope("b", b"unreadable", **again))

    assert list(pipeline.parked()) == ["b"]
    assert [(each.id, each.parked_reason) for each in pipeline.published()] == [("a", None)]


def test_the_readable_part_is_published_and_the_event_stays_parked_until_whole(router, pipeline):
    replayed = {"replayed_at": datetime.now(UTC)}
    for delivery in ({}, replayed):
        assert kept(router, envelope("a", b"partly", **delivery)) == []
        assert [(each.id, each.type) for each in pipeline.published()] == [("a:part", "state")]
        assert {id: e.parked_reason for id, e in pipeline.parked().items()} == {
            "a": "the order is missing"
        }
    assert len(pipeline.archived()) == 4

    kept(router, envelope("a", **replayed))
    assert [each.id for each in pipeline.published()] == ["a"]
    assert not pipeline.parked()


def test_the_readable_part_is_published_while_the_event_waits(router, pipeline):
    assert kept(router, envelope("a", b"partly waits"), envelope("b")) == ["a"]
    assert sorted(each.id for each in pipeline.published()) == ["a:early", "b"]
    assert not pipeline.parked()


def test_a_part_cannot_change_access_where_the_whole_event_could_not(router, pipeline):
    kept(router, envelope("a", b"grants and waits"))
    assert not pipeline.published()
    assert "only a source of the kind control" in pipeline.parked()["a"].parked_reason


def test_a_partly_read_event_waits_until_its_part_is_published(router):
    topicless = dataclasses.replace(router, topic_arn=router.topic_arn + "-gone")
    assert kept(topicless, envelope("a", b"partly")) == ["a"]


def test_an_id_that_an_earlier_release_erased_passes_only_once_a_person_was_told(router, pipeline):
    register = Register(pipeline.archive.s3, pipeline.archive.bucket)
    register.add(lambda known: [known.of_person("user-erased")])
    body = b'{"someone": "user-erased"}'
    recovered = Recovered("recovered", body).envelope("shop", "standard-webhooks")
    assert (
        kept(router, envelope("live", body), recovered, envelope("orphan", body, source="x")) == []
    )

    parked = pipeline.parked()
    assert (pipeline.published(), parked.keys()) == ([], {"live", "recovered", "orphan"})
    assert all("erased before 0.3.0" in it.parked_reason for it in parked.values())
    assert "has no processor" in parked["orphan"].parked_reason

    assert kept(router, replace(parked["recovered"], replayed_at=datetime.now(UTC))) == []
    assert [it.id for it in pipeline.published()] == ["recovered"]


def test_an_operators_change_that_was_parked_as_a_dead_letter_can_be_replayed(router, pipeline):
    again = {"replayed_at": datetime.now(UTC), "parked_reason": "it ran out of receives"}
    assert kept(router, envelope("change", kind="operator", **again)) == []
    assert ([it.id for it in pipeline.published()], pipeline.parked()) == (["change"], {})
