from fairtide.model.latest_rows import fold_rows
from fairtide.model.rows import LineRow, QueueRow, ShareRow


def test_a_row_replaces_or_deletes_the_last_of_its_kind_and_key():
    queues = {name: QueueRow(round=1, name=name) for name in "abc"}
    rows = [
        QueueRow(round=2, name="a"),
        QueueRow(round=2, name="b", deleted=True),
        ShareRow(round=2, name="c"),
    ]
    assert fold_rows(queues, QueueRow, rows, refresh=False) == {"a", "b"}
    assert {name: row.round for name, row in queues.items()} == {"a": 2, "c": 1}


def test_what_a_refresh_leaves_out_is_gone():
    lines, new = {"old": LineRow(round=1, id="old")}, LineRow(round=2, id="new")
    assert fold_rows(lines, LineRow, [new], refresh=True) == {"old", "new"}
    assert lines == {"new": new}
