from celery import Celery

# Celery's Django fix-up would put the working folder on the import path, and close the connection pool.
app = Celery("soit", fixups=[])
app.config_from_object("django.conf:settings", namespace="CELERY")
# Tasks are sent from request and database threads, which see only the default app.
app.set_default()
