"""shelves"""

import sqlalchemy as sa
from alembic import op

revision = "0002"
down_revision = "0001"


def upgrade() -> None:
    op.create_table("shelves", sa.Column("name", sa.Text, primary_key=True))


def downgrade() -> None:
    op.drop_table("shelves")
