import pytest

from gace_core.update.forgetting.users import _listed_users
from tests.support.helpers import configure


@pytest.mark.parametrize(
    ("header", "read"),
    [("visitor;Reason", "Visitor"), ("User ID;Visitor", "user_id"), ("name;Reason", "user_id")],
)
def test_users_to_forget_may_stand_under_the_logs_own_name(tmp_path, header, read):
    config = configure(tmp_path, impressions={"path": "log", "columns": {"user_id": "Visitor"}})
    (tmp_path / "erased.csv").write_text(f"{header}\nu1;u2\n")
    assert _listed_users(config, str(tmp_path / "erased.csv")).columns.user_id == read
