"""Requests on each side of what a sender's scheme allows, and requests that are merely garbled."""

import base64
import copy
import time
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from itertools import permutations, product
from typing import Any, NamedTuple

import jwt
import msgspec
from cryptography.hazmat.primitives.asymmetric import ec

from ackmark_simulator.stores import KeyedSender, Notification, Request, Sender
from ackmark_simulator.stores.apple.sender import AppleSender, carrying
from ackmark_simulator.stores.apple_authority import Authority
from ackmark_simulator.stores.google.sender import GoogleSender, pushed

GARBLED = (b"\xff", b"[]", b'{"signedPayload": "a.b.c"}')
YEAR_10000_MS = 253_402_300_800_000


class Edge(NamedTuple):
    name: str
    event: Notification
    request: Request
    genuine: bool = False


def garbled(senders: Iterable[Sender]) -> Iterator[Edge]:
    for sender in senders:
        for body in GARBLED:
            headers = dict.fromkeys(sender.sign(event := sender.charge()).headers, "Bearer a.b.c")
            yield Edge("garbled", event, Request(headers, body))


def of_shared_secret(sender: KeyedSender, header: str) -> Iterator[Edge]:
    """`header` holds the signature."""
    edges: dict[str, tuple[int, Callable[[str], str], bool]] = {
        # The request's age, a change to its signature's header, and whether it is genuine.
        "four minutes old": (240, str, True),
        "from a clock that is four minutes fast": (-240, str, True),
        "six minutes old": (360, str, False),
        "from a clock that is six minutes fast": (-360, str, False),
        "a signature that is not ASCII": (0, lambda text: text[:-1] + "é", False),
        "a signature cut short": (0, lambda text: text[:-8], False),
        "an empty signature": (0, lambda text: text[: text.index("v1") + 3], False),
        "a signature under another scheme": (0, lambda text: text.replace("v1", "v0", 1), False),
    }
    for name, (age, change, genuine) in edges.items():
        request = sender.sign_at(int(time.time()) - age, event := sender.charge())
        request.headers[header] = change(request.headers[header])
        yield Edge(name, event, request, genuine)


def with_two_times(stripe: KeyedSender, standard: KeyedSender) -> Iterator[Edge]:
    """An old request, to which someone has added the present time."""
    now = int(time.time())
    for form in (f"t={now},{{}}", f"{{}},t={now}"):
        request = stripe.sign_at(now - 3600, event := stripe.charge())
        request.headers["Stripe-Signature"] = form.format(request.headers["Stripe-Signature"])
        yield Edge("a second time", event, request)
    for signed, added in permutations(["webhook-timestamp", "svix-timestamp"]):
        request = standard.sign_at(now - 3600, event := standard.charge())
        times = {signed: request.headers["webhook-timestamp"], added: str(now)}
        yield Edge(f"a fresh {added}", event, Request(request.headers | times, request.body))


def of_google(play: GoogleSender) -> Iterator[Edge]:
    def with_header(**header: object) -> str:
        return _signed({"alg": "RS256", "kid": play.key.id} | header, play.claims(), play.key.key)

    claims = play.claims()
    tokens = {
        f"{name} {changed}": play.token(play.key, **{name: changed})
        for name in ("email", "aud", "iss")
        for changed in _near(claims[name])
    } | {
        "a token that never expires": play.token(exp=None),
        "a token for several audiences": play.token(aud=[claims["aud"], "another"]),
        "a key ID that is no text": with_header(kid=[play.key.id]),
        "a critical extension": with_header(crit=["exp"]),
    }
    for name, token in tokens.items():
        yield Edge(name, event := play.charge(), pushed(event, token))
    request = play.sign(event := play.charge())
    basic = Request({"Authorization": f"Basic {play.token()}"}, request.body)
    yield Edge("a token under another scheme", event, basic)


def of_apple(apple: AppleSender, authority: Authority) -> Iterator[Edge]:
    leaf, x5c = apple.signer.leaf, authority.x5c(apple.signer.leaf)
    koblitz = authority.new_leaf(curve=ec.SECP256K1())

    def signed(
        event: Notification, key: object = leaf.key, claims: object = None, **header: object
    ) -> str:
        header = {"alg": "ES256", "x5c": x5c} | header
        return _signed(header, claims or apple.signer.nest(event.payload), key)

    def with_signature(event: Notification, change: Callable[[bytes], str]) -> str:
        start, _, signature = signed(event).rpartition(".")
        return f"{start}.{change(base64.urlsafe_b64decode(signature + '=='))}"

    forgers: dict[str, Callable[[Notification], str]] = {
        "a chain with no root": lambda e: signed(e, x5c=x5c[:2]),
        "a certificate that is not base64": lambda e: signed(e, x5c=[f"!{x5c[0]}", *x5c[1:]]),
        "a key on another curve": lambda e: signed(e, koblitz.key, x5c=authority.x5c(koblitz)),
        "a critical extension": lambda e: signed(e, crit=["exp"]),
        "another algorithm's name": lambda e: signed(e, alg="ES384"),
        "an impossible date": lambda e: signed(e, claims=e.payload | {"signedDate": YEAR_10000_MS}),
        "a padded signature": lambda e: with_signature(e, lambda s: _url(s[:32] + b"\0" + s[32:])),
        "a signature that is not base64": lambda e: with_signature(e, lambda s: f"!!!!{_url(s)}"),
    }
    for name, forge in forgers.items():
        yield Edge(name, event := apple.charge(), carrying(forge(event)))
    event = apple.charge()
    yield Edge("signed as the forgeries are", event, carrying(signed(event)), genuine=True)
    yield from _external_purchases(apple)
    yield from _other_apps(apple)


def _other_apps(apple: AppleSender) -> Iterator[Edge]:
    """Apple signs for every app, in each environment, and names it in any of these sections."""
    ours = apple.config["bundleId"]
    named = [("data", other) for other in (*_near(ours), None)]
    named += [(section, f"{ours}x") for section in ("summary", "appData")]
    for (section, bundle_id), environment in product(named, ("Production", "Sandbox")):
        event = copy.deepcopy(apple.event("TEST"))
        app = event.payload.pop("data") | {"bundleId": bundle_id, "environment": environment}
        event.payload[section] = {name: value for name, value in app.items() if value}
        yield Edge(f"{section} of {bundle_id} in {environment}", event, apple.sign(event))


def _near(name: str) -> list[str]:
    """What a comparison of only a part of it would let through."""
    return [f"x{name}", f"{name}x", name[1:], name[:-1]]


def _external_purchases(apple: AppleSender) -> Iterator[Edge]:
    """Only the prefix of its ID tells that one is from the sandbox, which has no app ID."""
    kind = "EXTERNAL_PURCHASE_TOKEN"
    sandbox = "Sandbox" in apple.config.get("environments", ["Sandbox"])
    for prefix, genuine in [("SANDBOX_", sandbox), ("", False)]:
        event = copy.deepcopy(apple.event("TEST"))
        bundle_id = event.payload.pop("data")["bundleId"]
        token = {"externalPurchaseId": f"{prefix}{event.id}", "bundleId": bundle_id}
        said = {"notificationType": kind, "subtype": "UNREPORTED", "externalPurchaseToken": token}
        event = replace(event, type=kind, payload=event.payload | said)
        yield Edge(
            f"an external purchase {prefix}… with no app ID", event, apple.sign(event), genuine
        )


def _signed(header: dict[str, object], claims: object, key: Any) -> str:
    """By hand, since the library will not write a header that breaks its rules."""
    text = ".".join(_url(msgspec.json.encode(part)) for part in (header, claims))
    if isinstance(key, ec.EllipticCurvePrivateKey):
        name = "ES256K" if key.curve.name == "secp256k1" else "ES256"
    else:
        name = "RS256"
    return f"{text}.{_url(jwt.get_algorithm_by_name(name).sign(text.encode(), key))}"


def _url(raw: bytes) -> str:
    return base64.urlsafe_b64encode(raw).rstrip(b"=").decode()
