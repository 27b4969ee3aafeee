"""Frees the locks of a process that stalled halfway through sending a batch of statements.

PostgreSQL counts such a session as active, so `idle_in_transaction_session_timeout` never ends it.
"""

import logging

from apps.core.db import statements
from apps.core.db.postgres.timeouts import IDLE

logger = logging.getLogger(__name__)

# COPY also waits for its client while it is active, and a restore may take its time over that.
_END_STALLED = """
    SELECT pg_terminate_backend(pid) FROM pg_stat_activity
    WHERE datname = current_database() AND usename = current_user
    AND state = 'active' AND wait_event = 'ClientRead' AND query !~* '^\\s*COPY'
    AND state_change < clock_timestamp() - %s * interval '1 millisecond'
"""


def end_stalled_sessions() -> None:
    """Ends the sessions that have waited for the rest of a batch for as long as one may be idle."""
    if (db := statements.database()).vendor != "postgresql":
        return
    with db.cursor() as cursor:
        if milliseconds := db.connection.timeouts[IDLE]:
            cursor.execute(_END_STALLED, [milliseconds])
            if cursor.rowcount:
                logger.warning("Ended %d database sessions whose process has stalled.", cursor.rowcount)
