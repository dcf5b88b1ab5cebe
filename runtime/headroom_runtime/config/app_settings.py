"""A base for the app's own settings, which lets NAME_FILE give any of them."""

from pathlib import Path

from pydantic_settings import BaseSettings, EnvSettingsSource, PydanticBaseSettingsSource

from headroom_runtime.config import env_file
from headroom_runtime.config.settings import from_file


class SettingsWithFiles(BaseSettings, hide_input_in_errors=True):
    @classmethod
    def settings_customise_sources(
        cls,
        settings_cls: type[BaseSettings],
        init_settings: PydanticBaseSettingsSource,
        env_settings: PydanticBaseSettingsSource,
        dotenv_settings: PydanticBaseSettingsSource,
        file_secret_settings: PydanticBaseSettingsSource,
    ) -> tuple[PydanticBaseSettingsSource, ...]:
        _check_dotenv(dotenv_settings)
        files = EnvSettingsSource(settings_cls)
        given = {**getattr(dotenv_settings, "env_vars", {}), **files.env_vars}
        prefix, suffix = cls.model_config["env_prefix"], "_FILE"
        names = {
            field.validation_alias if isinstance(field.validation_alias, str) else prefix + name
            for name, field in cls.model_fields.items()
        }
        if not cls.model_config["case_sensitive"]:
            names, suffix = set(map(str.lower, names)), "_file"
        files.env_vars = {
            name: from_file(name.upper(), path, given.get(name))
            for name in names
            if name + suffix not in names and (path := given.get(name + suffix))
        }
        return init_settings, files, env_settings, dotenv_settings, file_secret_settings


def _check_dotenv(source: PydanticBaseSettingsSource) -> None:
    """A script may read these settings without `serve` or `job`, which would have checked."""
    given = getattr(source, "env_file", None) or ()
    for path in [given] if isinstance(given, str | Path) else given:
        env_file.read(Path(path), getattr(source, "env_file_encoding", None) or "utf-8")
