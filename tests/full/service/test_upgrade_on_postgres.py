"""The rows that release 0.2.1 wrote, under its schema in PostgreSQL."""

import pytest
import sqlalchemy as sa
from alembic import command, config

from release.test_upgrade_from_0_2_1 import *  # noqa: F403
from release.test_upgrade_from_0_2_1 import OLD
from rl_gate.service.store.database import Database


@pytest.fixture(scope="module")
def upgrade(new_address):
    return lambda: copied_to(new_address())


def copied_to(address):
    database, settings, schema = Database(address), config.Config(), sa.MetaData()
    settings.set_main_option("script_location", "rl_gate.service.store:migrations")
    with sa.create_engine(f"sqlite:///{OLD.as_uri()}?immutable=1&uri=true").connect() as old, database.writing() as new:
        settings.attributes["connection"] = new
        command.upgrade(settings, "3")
        schema.reflect(new, only=["runs", "batches", "verdicts", "audits", "waivers"])
        for table in schema.sorted_tables:
            new.execute(sa.insert(table), [dict(row) for row in old.execute(sa.select(table)).mappings()])
            if "id" in table.c:
                new.exec_driver_sql(f"SELECT setval('{table.name}_id_seq', max(id)) FROM {table.name}")
    database.migrate()
    return database
