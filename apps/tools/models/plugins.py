from django.db import models

from apps.tenancy.models import Named, Scoped


class Plugin(Named):
    id_prefix = "plg"
    gives_access = ("callable_parts",)

    #: The installed version.
    version = models.CharField(max_length=64)
    enabled = models.BooleanField(default=True)
    description = models.TextField(blank=True)

    @property
    def callable_parts(self) -> list[str]:
        """Its tools and MCP servers, each as `kind:name`. The grants on them go when it is deleted."""
        tools, servers = self.tools.order_by("name"), self.mcpservers.order_by("name")
        return [*(f"tool:{one.name}" for one in tools), *(one.ref for one in servers)]


class PluginVersion(Scoped):
    """A package as it was uploaded, kept to roll back to."""

    id_prefix = "plv"

    plugin = models.ForeignKey(Plugin, models.CASCADE, related_name="versions")
    version = models.CharField(max_length=64)
    #: The version that was installed when this one was uploaded.
    replaced = models.CharField(max_length=64, blank=True)
    digest = models.CharField(max_length=64)
    #: The fingerprint of the trusted key that signed it, if any did.
    signed_by = models.CharField(max_length=64, blank=True)
    archive = models.BinaryField()
    uploaded_by = models.CharField(max_length=254)

    class Meta(Scoped.Meta):
        constraints = [models.UniqueConstraint(fields=["plugin", "version"], name="plugin_version_unique")]


class Part(Named):
    """A definition that may belong to a plugin: a tool, an MCP server or a skill."""

    plugin = models.ForeignKey(Plugin, models.CASCADE, null=True, related_name="%(class)ss", editable=False)

    class Meta(Named.Meta):
        abstract = True

    @property
    def brought_by(self) -> str:
        """Names the plugin or server that it belongs to, or "" if the workspace defined it."""
        return f"the plugin {self.plugin}" if self.plugin else ""

    @property
    def is_enabled(self) -> bool:
        return self.plugin is None or self.plugin.enabled

    @property
    def secret_names(self) -> list[str]:
        return []
