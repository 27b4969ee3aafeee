from rest_framework import serializers

from apps.audit.models import AuditEvent


class AuditEventSerializer(serializers.ModelSerializer[AuditEvent]):
    class Meta:
        model = AuditEvent
        fields = read_only_fields = (
            "id",
            "created_at",
            "action",
            "outcome",
            "actor",
            "actor_id",
            "api_key_id",
            "object_id",
            "object_name",
            "run_id",
            "details",
            "request_id",
            "address",
            "user_agent",
        )
