"""The app's own settings. Each field is read from the environment or .env, in upper case.

NAME_FILE gives the setting NAME from a file, such as a mounted secret.
"""

from functools import cache

from pydantic_settings import SettingsConfigDict

from headroom_runtime.config.app_settings import SettingsWithFiles


class Settings(SettingsWithFiles):
    model_config = SettingsConfigDict(
        env_file=".env",
        env_file_encoding="utf-8-sig",
        env_ignore_empty=True,
        extra="ignore",
        hide_input_in_errors=True,  # or one missing setting puts the others' values in the log
    )

    greeting: str = "Hello"


@cache
def get_settings() -> Settings:
    return Settings()
