"""The lives that customers lead. Each word is a step of that store's customer class."""

from dataclasses import dataclass, field
from random import Random


@dataclass(frozen=True, kw_only=True)
class Repertoire:
    """A subscriber's life is an opening, some episodes and an ending, all drawn by chance."""

    traits: dict[str, float]
    """Steps that say what kind of customer this is, and the chance of each."""
    whole: dict[str, str]
    """Lives that are complete as they stand."""
    whole_share: float = 0.25
    """The chance of drawing one of those, where there are subscribers too."""
    openings: tuple[str, ...] = ()
    episodes: dict[str, str] = field(default_factory=dict)
    """Each finds the subscription active, and leaves it so."""
    endings: dict[str, str] = field(default_factory=dict)
    most_episodes: int = 0

    @property
    def named(self) -> dict[str, str]:
        parts = self.episodes | self.endings
        return {name: f"buy {steps}" for name, steps in parts.items()} | self.whole

    def _traits(self, random: Random) -> list[str]:
        return [trait for trait, chance in self.traits.items() if random.random() < chance]

    def each(self, random: Random) -> list[str]:
        """Every named life once, so that a rare one does not depend on the seed."""
        return [" ".join([*self._traits(random), story]) for story in self.named.values()]

    def draw(self, random: Random) -> str:
        steps = self._traits(random)
        if not self.openings or random.random() < self.whole_share:
            return " ".join([*steps, random.choice(list(self.whole.values()))])
        count = random.randint(self.most_episodes // 2, self.most_episodes)
        episodes = random.sample(list(self.episodes.values()), count)
        ending = random.choice(["", "", *self.endings.values()])
        return " ".join([*steps, random.choice(self.openings), *episodes, ending]).strip()


EPISODES = {
    "renewals": "renew renew",
    "billing-retry": "fail_to_renew recover",
    "upgrade": "upgrade",
    "change-of-mind": "cancel undo_cancel",
    "old-period-refunded": "renew refund_previous",
}
ENDINGS = {
    "cancelled": "cancel",
    "expired": "cancel expire",
    "in-billing-retry": "fail_to_renew",
    "never-paid": "fail_to_renew never_pay",
}
APP_EPISODES = EPISODES | {
    "grace": "enter_grace recover",
    "grace-then-retry": "enter_grace outlast_grace recover",
    "downgrade": "downgrade renew",
    "extension": "extend",
    "resubscription": "cancel expire resubscribe",
}
APP_ENDINGS = ENDINGS | {
    "in-grace": "enter_grace",
    "grace-ran-out": "enter_grace outlast_grace",
    "refunded": "renew refund",
    "partly-refunded": "renew refund_part",
}
PURCHASES = {
    "purchase": "buy_once",
    "purchase-refunded": "buy_once refund",
    "purchase-partly-refunded": "buy_once refund_part",
}
DISPUTES = {
    "dispute-open": "buy_once dispute",
    "dispute-won": "buy_once dispute win_dispute",
    "dispute-lost": "buy_once refund_part dispute lose_dispute",
    "repeated-refunds": "buy_once refund_part refund_part refund",
}
