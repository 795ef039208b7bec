"""Signals over Redis: a Celery message wakes a worker, and a channel wakes waiting requests."""

import logging
import time
from collections.abc import Callable
from contextlib import suppress
from urllib.parse import urlsplit

from celery import Celery
from kombu.exceptions import OperationalError
from redis import RedisError
from redis.connection import parse_url

from greenfly.jobs.signals import Signals
from greenfly.jobs.stores.redis import TIMEOUT_SECONDS, connect

WORK_TASK = "greenfly.work"
_CHANNEL = "greenfly:changes"

log = logging.getLogger(__name__)


def celery_app(url: str) -> Celery:
    """Celery reads an address by rules of its own, and would not verify a certificate. So it is given the parts."""
    parts, address = parse_url(url), urlsplit(url)  # type: ignore[no-untyped-call]
    tls = {name: value for name, value in parts.items() if name.startswith("ssl_")}
    app = Celery("greenfly", broker=f"redis://{address.netloc}/{parts.get('db', 0)}", set_as_current=False)
    app.conf.update(
        broker_user=parts.get("username"),
        broker_password=parts.get("password"),
        broker_use_ssl=address.scheme == "rediss" and {"ssl_cert_reqs": "required", "ssl_check_hostname": True} | tls,
        accept_content=["json"],
        task_serializer="json",
        task_default_queue="greenfly",
        task_ignore_result=True,
        task_publish_retry=False,
        # With these two, a busy worker leaves the next message to an idle one.
        task_acks_late=True,
        worker_prefetch_multiplier=1,
        worker_enable_remote_control=False,
        worker_hijack_root_logger=False,
        worker_redirect_stdouts=False,
        worker_cancel_long_running_tasks_on_connection_loss=False,
        broker_connection_retry_on_startup=True,
        broker_connection_max_retries=None,
        broker_channel_error_retry=True,
        broker_transport_options={
            "socket_timeout": TIMEOUT_SECONDS,
            "socket_connect_timeout": TIMEOUT_SECONDS,
            "socket_keepalive": True,
        },
    )
    return app


class BrokerSignals(Signals):
    def __init__(self, url: str) -> None:
        self._redis = connect(url)
        self._celery = celery_app(url)
        self._celery.conf.broker_transport_options["max_retries"] = 0

    def wake_worker(self) -> None:
        try:
            self._celery.send_task(WORK_TASK)
        except (OperationalError, RedisError):
            log.warning("Could not publish to Celery; the sweep will")

    def announce(self, job_id: str) -> None:
        with suppress(RedisError):
            self._redis.publish(_CHANNEL, job_id)

    def listen(self, on_change: Callable[[str], None]) -> None:
        while True:
            with suppress(RedisError), self._redis.pubsub(ignore_subscribe_messages=True) as channel:
                channel.subscribe(_CHANNEL)
                while True:
                    if message := channel.get_message(timeout=30):
                        on_change(message["data"])
            time.sleep(0.5)
