"""Finds a deployment's parameter, in any of the places where LiteLLM allows it."""

from dataclasses import dataclass

from soit_site.litellm_import.tree import Setting, first_of


@dataclass(frozen=True)
class Parameters:
    entry: Setting
    #: The `credential_values` that its `litellm_credential_name` refers to.
    credential: Setting
    #: The router's `default_litellm_params`.
    defaults: Setting
    #: The file's `litellm_settings`.
    general: Setting

    def __getitem__(self, name: str) -> Setting:
        return first_of(self.credential[name], self.entry["litellm_params"][name], self.defaults[name])

    def info(self, name: str) -> Setting:
        return self.entry["model_info"][name]

    def anywhere(self, name: str) -> Setting:
        """For a parameter that may also be beside `litellm_params`, or in `model_info`."""
        return first_of(self[name], self.entry[name], self.info(name))
