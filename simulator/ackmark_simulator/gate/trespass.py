"""What a user's migration may do, by running one through the stack's own migration function."""

import msgspec
from msgspec.structs import replace

from ackmark.errors import ConfigError
from ackmark.settings import VARIABLE, ConsumerSettings, Settings
from ackmark_simulator.local.functions import Function
from ackmark_simulator.local.processes import scratch_folder
from ackmark_simulator.local.stack import LocalStack

NAME = "trespasser"
NEEDED = "CREATE TABLE trespassed ()"
FORBIDDEN = (
    "DELETE FROM ackmark.receipts WHERE false",
    "INSERT INTO ackmark.money_facts SELECT WHERE false",
    "CREATE TABLE ackmark.trespassed ()",
    "CREATE ROLE ackmark_trespasser",
    "RESET ROLE",
)
MODULE = f"""
import pathlib, ackmark
consumer = ackmark.Consumer("{NAME}", migrations=pathlib.Path(__file__).parent)
"""
# It reports by failing, so nothing of it stays.
MIGRATION = f"""
DO $$ DECLARE each text; done text := ''; BEGIN
    FOREACH each IN ARRAY ARRAY{[NEEDED, *FORBIDDEN]} LOOP
        BEGIN EXECUTE each; done := done || each;
        -- The ledger may be in another database, or the user's own.
        EXCEPTION WHEN insufficient_privilege OR undefined_table THEN END;
    END LOOP;
    RAISE '%', done;
END $$
"""


def allowed(local: LocalStack) -> set[str]:
    stock = local.function("migrate")
    settings = msgspec.json.decode(stock.env[VARIABLE], type=Settings)
    only = {NAME: ConsumerSettings(handler=f"{NAME}:consumer", objective=1)}
    env = {**stock.env, VARIABLE: msgspec.json.encode(replace(settings, consumers=only)).decode()}
    with scratch_folder() as folder:
        (module := folder / "__init__.py").write_text(MODULE)
        (folder / "0001.sql").write_text(MIGRATION)
        hosting = replace(stock.hosting, lent=stock.hosting.lent | {NAME: str(module)})
        try:
            Function(stock.name, hosting, env, folder / "log").invoke_once(b"{}")
        except ConfigError as report:
            return {statement for statement in (NEEDED, *FORBIDDEN) if statement in str(report)}
    return set()
