"""Which target a URL leads to."""

from importlib import import_module

from nodetide_consumers.store import url_scheme
from nodetide_consumers.store.target import Target
from nodetide_runtime.plugins import installed
from nodetide_runtime.secrets import redact
from nodetide_schemas.errors import NodetideError
from nodetide_schemas.settings import Settings

# Kind: (module, class, the extra that holds its driver). Only the chosen module is imported.
TARGETS = {
    "sqlite": ("sinks.store_target", "StoreTarget", None),
    "postgresql": ("sinks.store_target", "StoreTarget", "postgres"),
    "monster": ("standins.monster.target", "MonsterTarget", "postgres"),
    "mysql": ("standins.bi_table.target", "BiTableTarget", "mysql"),
    "archive": ("archive.target", "ArchiveTarget", "parquet"),
    "plugin": ("sinks.plugin_target", "PluginTarget", None),
    "otlp": ("sinks.otlp_target", "OtlpTarget", None),
}
_SCHEMES = {
    "sqlite": "sqlite",
    "postgresql": "postgresql",
    "postgres": "postgresql",
    "mysql": "mysql",
    "mariadb": "mysql",
    "parquet": "archive",
    "parquet+s3": "archive",
    "otlp+http": "otlp",
    "otlp+https": "otlp",
}
_FORMS = (
    "sqlite:///FILE, postgresql://USER@HOST/NAME, mysql://USER@HOST/NAME, parquet:///DIR or otlp+http://HOST:PORT/PATH"
)


def choose_target(settings: Settings) -> Target:
    if not settings.store:
        raise NodetideError(f"no database is set: give {_FORMS}")
    scheme = url_scheme(settings.store)
    kind = _SCHEMES.get(scheme) or ("plugin" if scheme in installed("sinks") else None)
    if kind is None:
        raise NodetideError(f"{redact(settings.store)} is not a database's URL: write {_FORMS}")
    if settings.sink.monster and kind != "postgresql":
        raise NodetideError("MonSTer's tables need a postgresql:// URL")
    module, name, extra = TARGETS["monster" if settings.sink.monster else kind]
    try:
        target_type = getattr(import_module(f"nodetide_consumers.{module}"), name)
    except ImportError as error:
        raise NodetideError(f"this sink needs {error.name or 'a driver'}: pip install 'nodetide[{extra}]'") from None
    target: Target = target_type(settings)
    return target
