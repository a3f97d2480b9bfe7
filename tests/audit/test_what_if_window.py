from fairtide.log.folder.log import FolderLog
from support.pools import fairtide
from support.stories import START_MS, Story, answer_of


def test_the_window_of_the_shares_is_printed(tmp_path):
    story = Story(FolderLog.create(tmp_path))
    story.play(story.node(), story.pod("first", "4"), story.pod("second", "4"), then_s=600)
    story.play(story.end("first"), then_s=3_000)
    story.play(story.end("second"))
    story.log.close()
    answer = answer_of("what-if", "--log", tmp_path)
    times_ms = [answer[key] - START_MS for key in ("shares_start_ms", "shares_end_ms", "end_ms")]
    assert times_ms == [0, 600_000, 3_600_000]
    window = "Shares cover the 10m00s from 2027-01-15T08:00:00Z to 2027-01-15T08:10:00Z."
    assert window in fairtide("what-if", "--log", tmp_path).stdout
