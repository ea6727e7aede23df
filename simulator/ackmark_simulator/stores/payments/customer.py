"""A buyer in the marketplace, whose payment is attributed to a seller."""

from decimal import Decimal

from ackmark_simulator.stores.customer import Customer, Json, rfc3339


class PaymentsCustomer(Customer):
    currencies = (*Customer.currencies, "KWD", "BHD")

    def arrive(self) -> None:
        self.account = self.new_id("seller" if self.seed % 4 else "händler_株式会社")
        self._repeats_seller = True

    def naming_the_seller_once(self) -> None:
        self._repeats_seller = False

    def buy_once(self) -> None:
        self._payment_id, self._left = self.new_id("pay"), Decimal(0)
        self._move("payment.succeeded", self.price(), {})

    def refund(self) -> None:
        self._refund(self._left)

    def refund_part(self) -> None:
        self._refund(self.price() / 4)

    def reverse_refund(self) -> None:
        self._move("refund.reversed", *self._refunded)

    def dispute(self, announced_as: str = "dispute.opened") -> None:
        self._disputed = self._left, {"dispute_id": self.new_id("dis")}
        self._move(announced_as, -self._left, self._disputed[1])

    def lose_unopened_dispute(self) -> None:
        self.dispute("dispute.lost")

    def win_dispute(self) -> None:
        self._move("dispute.won", *self._disputed)

    def lose_dispute(self) -> None:
        self._send("dispute.lost", *self._disputed)

    def _refund(self, amount: Decimal) -> None:
        self._refunded = amount, {"refund_id": self.new_id("ref")}
        self._move("refund.succeeded", -amount, self._refunded[1])

    def _move(self, name: str, amount: Decimal, about: Json) -> None:
        self._left += amount
        self._send(name, abs(amount), about)
        self.book(amount)
        if self.account:
            self.earn(self.account, amount)

    def _send(self, name: str, amount: Decimal, about: Json) -> None:
        self.wait()
        data = {
            "payment_id": self._payment_id,
            **about,
            "amount": str(amount),
            "currency": self.currency,
            "livemode": self.live,
        }
        if self.account and (self._repeats_seller or not about):
            data["seller_id"] = self.account
        payload = {"type": name, "timestamp": rfc3339(self.now), "data": data}
        self.emit(self.new_id("msg"), name, payload)
