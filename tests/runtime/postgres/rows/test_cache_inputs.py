"""Which edits make the cached rows stale."""

import pytest

from headroom_runtime.control.postgres.checkout import Checkout
from tests.support.files import write

FILES = {
    "migrations/env.py": "from shop.tables import Base",
    "migrations/versions/0001.py": "from shop import kinds",
    "orders/migrations/0001_initial.py": "",
    "schema.sql": "",
    "site/settings.py": "",
    "src/shop/seed.py": "from .factories import make",
    "src/shop/factories.py": "",
    "src/shop/kinds.py": "",
    "src/shop/routes.py": "",
    "src/shop/tables.py": "",
    "tests/test_routes.py": "",
}
ALWAYS = {"env", "0001", "0001_initial", "seed", "factories", "kinds"}


@pytest.mark.parametrize(
    ("setting", "more"),
    [
        ("", set()),
        ('migrate = "python manage.py migrate"', {"schema", "settings"}),
        ('migrate = "flask init-db"', {"schema", "settings", "routes", "tables"}),
    ],
)
def test_only_what_may_change_the_tables_counts(tmp_path, setting, more):
    project = f'[tool.headroom]\napp = "a:b"\ninterface = "wsgi"\n{setting}'
    write(tmp_path, FILES | {"pyproject.toml": project})

    def inputs():
        checkout = Checkout(tmp_path, tmp_path, {})
        return checkout.schema_inputs, checkout.function_inputs("shop.seed:fill")

    counted = set()
    for name, text in FILES.items():
        before = inputs()
        (tmp_path / name).write_text(f"{text}\n# edited")
        if inputs() != before:
            counted.add((tmp_path / name).stem)
    assert counted == ALWAYS | more
