import json
import uuid
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime, timedelta

import pytest
from botocore.config import Config
from botocore.exceptions import ClientError, ConnectionClosedError

from ackmark.aws import clients
from ackmark.aws.clients import local_session
from ackmark_simulator.local.emulator import Emulator
from ackmark_simulator.local.emulator.control import AwsFault, Rules
from ackmark_simulator.local.metrics import Series
from ackmark_simulator.local.processes import SESSION_TOKEN
from ackmark_stacks.iam import Statement


@pytest.fixture(scope="module")
def own(tmp_path_factory):
    with Emulator(tmp_path_factory.mktemp("own") / "emulator.log") as running:
        yield running


@pytest.fixture
def sqs(own):
    yield own.client("sqs")
    own.inject([])


def new_queue(sqs, **attributes):
    name = uuid.uuid4().hex
    url = sqs.create_queue(QueueName=name, Attributes=attributes)["QueueUrl"]
    return name, url, f"arn:aws:sqs:us-east-1:123456789012:{name}"


def as_function(own, service):
    session = local_session()
    session.set_credentials("function", "local", SESSION_TOKEN)
    config = Config(retries={"total_max_attempts": 1}, proxies={})
    return session.create_client(service, "us-east-1", endpoint_url=own.url, config=config)


def allow(own, action, resource, closed=()):
    role = [Statement(allows=True, actions=(action,), resources=(resource,))]
    own.enforce(Rules(roles={"function": role}, closed_queues=frozenset(closed), secret_arns={}))


def take(sqs, url):
    messages = sqs.receive_message(QueueUrl=url, MaxNumberOfMessages=10).get("Messages", [])
    for message in messages:
        sqs.delete_message(QueueUrl=url, ReceiptHandle=message["ReceiptHandle"])
    return [message["Body"] for message in messages]


def test_senders_and_deleters_on_a_deep_queue_lose_and_repeat_nothing(own, sqs):
    name, url, _ = new_queue(sqs, VisibilityTimeout="600")

    def send(numbers):
        for batch in clients.batches(numbers):
            entries = [{"Id": str(n), "MessageBody": str(n)} for n in batch]
            sqs.send_message_batch(QueueUrl=url, Entries=entries)
        return []

    def drain(times):
        return [body for _ in range(times) for body in take(sqs, url)]

    send(range(3000))
    with ThreadPoolExecutor(6) as pool:
        jobs = [pool.submit(send, range(3000 + n * 300, 3300 + n * 300)) for n in range(3)]
        jobs += [pool.submit(drain, 10) for _ in range(3)]
        taken = [body for job in jobs for body in job.result()]

    assert len(set(taken)) == len(taken) == 300
    left = own.queues()[name]
    assert (left.visible, left.in_flight) == (3900 - 300, 0)


def test_a_message_received_too_often_moves_to_the_dead_letter_queue(sqs):
    _, dlq, dlq_arn = new_queue(sqs)
    policy = json.dumps({"deadLetterTargetArn": dlq_arn, "maxReceiveCount": 2})
    _, url, _ = new_queue(sqs, VisibilityTimeout="0", RedrivePolicy=policy)
    sqs.send_message(QueueUrl=url, MessageBody="x")

    received = [len(sqs.receive_message(QueueUrl=url).get("Messages", [])) for _ in range(3)]

    assert received == [1, 1, 0]
    assert take(sqs, dlq) == ["x"]


def test_characters_that_sqs_refuses_are_refused(sqs):
    _, url, _ = new_queue(sqs)
    with pytest.raises(ClientError, match="InvalidMessageContents"):
        sqs.send_message(QueueUrl=url, MessageBody="a\0b")


def test_a_function_may_do_only_what_its_role_allows(own, sqs):
    _, url, arn = new_queue(sqs)
    _, other, _ = new_queue(sqs)
    allow(own, "sqs:SendMessage", arn)
    function = as_function(own, "sqs")

    function.send_message_batch(QueueUrl=url, Entries=[{"Id": "0", "MessageBody": "x"}])
    with pytest.raises(ClientError, match="AccessDenied"):
        function.send_message(QueueUrl=other, MessageBody="x")
    with pytest.raises(ClientError, match="AccessDenied"):
        function.receive_message(QueueUrl=url)

    assert (take(sqs, url), take(sqs, other)) == (["x"], [])


def test_a_lost_reply_was_stored_and_a_failed_entry_was_not(own, sqs):
    _, url, arn = new_queue(sqs)
    allow(own, "sqs:SendMessage", arn)
    function = as_function(own, "sqs")

    own.inject([AwsFault(effect="lose-reply", operation="sqs:SendMessage*")])
    with pytest.raises(ConnectionClosedError):
        function.send_message(QueueUrl=url, MessageBody="lost")
    own.inject([AwsFault(effect="fail-entries", operation="sqs:SendMessage*")])
    entries = [{"Id": name, "MessageBody": name} for name in ("kept", "failed")]
    reply = function.send_message_batch(QueueUrl=url, Entries=entries)
    alone = function.send_message_batch(QueueUrl=url, Entries=entries[1:])

    assert [entry["Id"] for entry in reply["Failed"] + alone["Failed"]] == ["failed", "failed"]
    assert take(sqs, url) == ["lost", "kept"]


def test_a_delivery_that_the_queue_policy_refuses_goes_to_the_subscription_dlq(own, sqs):
    _, url, arn = new_queue(sqs)
    _, dlq, dlq_arn = new_queue(sqs)
    topic = own.client("sns").create_topic(Name=uuid.uuid4().hex)["TopicArn"]
    attributes = {
        "RawMessageDelivery": "true",
        "RedrivePolicy": json.dumps({"deadLetterTargetArn": dlq_arn}),
    }
    own.client("sns").subscribe(TopicArn=topic, Protocol="sqs", Endpoint=arn, Attributes=attributes)
    allow(own, "sns:Publish", topic, closed=[(topic, arn)])
    own.inject([AwsFault(effect="fail-entries", operation="sns:Publish*")])

    entries = [{"Id": name, "Message": name} for name in ("kept", "failed")]
    reply = as_function(own, "sns").publish_batch(
        TopicArn=topic, PublishBatchRequestEntries=entries
    )

    assert [entry["Id"] for entry in reply["Failed"]] == ["failed"]
    assert (take(sqs, url), take(sqs, dlq)) == ([], ["kept"])


def test_a_metric_is_kept_by_the_minute_and_gives_every_statistic(own):
    cloudwatch, now = own.client("cloudwatch"), datetime.now(UTC)
    dimensions = [{"Name": "B", "Value": "b"}, {"Name": "A", "Value": "a"}]
    metric = {"MetricName": uuid.uuid4().hex, "Dimensions": dimensions}
    for minutes, value in [(30, 99), (3, 7)]:
        point = metric | {"Value": value, "Timestamp": now - timedelta(minutes=minutes)}
        cloudwatch.put_metric_data(Namespace="N", MetricData=[point])
    series = Series.of("N", metric["MetricName"], {"A": "a", "B": "b"})
    own.put_metrics([(series, [-2, 4]), (series._replace(namespace="other"), [50])])

    def read(statistic, period):
        asked = {"Metric": metric | {"Namespace": "N"}, "Period": period, "Stat": statistic}
        [result] = cloudwatch.get_metric_data(
            MetricDataQueries=[{"Id": "q", "MetricStat": asked}],
            StartTime=now - timedelta(minutes=5),
            EndTime=now + timedelta(minutes=5),
        )["MetricDataResults"]
        return result["Values"]

    assert read("Sum", 60) == [2, 7]
    wanted = {"Sum": [9], "Minimum": [-2], "Maximum": [7], "SampleCount": [3], "Average": [3]}
    assert {statistic: read(statistic, 600) for statistic in wanted} == wanted
