"""The service's tests again, with this folder's fixtures, which give them PostgreSQL."""

# ruff: noqa: F403
from client.test_push import *
from client.test_push_tracking import *
from client.test_status import *
from client.test_uploader import *
from service.pages.test_advice import *
from service.pages.test_charts import *
from service.pages.test_compare import *
from service.pages.test_samples import *
from service.routes.test_access import *
from service.routes.test_audits import *
from service.routes.test_benchmarks import *
from service.routes.test_events import *
from service.routes.test_promotion import *
from service.routes.test_teams import *
from service.routes.test_verdicts import *
from service.store.test_known_faults import *
from service.store.test_refused_uploads import *
from service.store.test_schema import *


def test_this_is_postgresql_with_synchronous_commits(server):
    with server.database.engine.connect() as connection:
        assert connection.exec_driver_sql("SHOW synchronous_commit").scalar() == "on"
