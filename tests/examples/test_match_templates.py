import json


def test_templates_are_found_where_they_were_planted(run_example):
    example, lines = run_example("match_templates")
    places = [json.loads(line.partition(" at ")[2]) for line in lines]
    planted, found = places[::2], places[1::2]
    assert [len(frame) for frame in planted] == [len(example.TARGET_CORNERS)] * example.FRAMES
    assert found == planted
