import codecs

import pytest

from pyiceberg_planutil import CheckpointError, ReadLimit, StreamingOffset

TEXT = '{"version":1,"snapshot_id":7,"position":4,"scan_all_files":false}'


def test_the_json_is_sparks():
    assert StreamingOffset(7, 4).to_json() == TEXT


@pytest.mark.parametrize(
    "saved",
    [TEXT, f"\ufeff{TEXT}\r\n", codecs.BOM_UTF8 + TEXT.encode(), TEXT.encode("utf-16"), TEXT.replace(",", ",\r\n ")],
)
def test_an_offset_opens_however_it_was_saved(saved):
    assert StreamingOffset.from_json(saved) == StreamingOffset(7, 4)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "Expecting value"),
        ("[]", "list indices"),
        (TEXT.replace('"version":1', '"version":2'), "version must be 1: 2"),
        (TEXT.replace('"position":4,', ""), "lacks 'position'"),
        (TEXT.replace("4", "-4"), "position must be at least 0: -4"),
        (TEXT.replace("7", "7e18"), "snapshot_id must be an integer"),
        (TEXT.replace("false", '"false"'), "scan_all_files must be true or false"),
    ],
)
def test_a_bad_offset_names_the_cause(text, cause):
    with pytest.raises(ValueError, match=cause):
        StreamingOffset.from_json(text)


def test_limits_are_checked():
    assert ReadLimit(max_bytes="1 MB") == ReadLimit(max_bytes=2**20)
    with pytest.raises(ValueError, match="max_files must be at least 1: 0"):
        ReadLimit(max_files=0)


class TestSparkCheckpoints:
    @pytest.fixture
    def put(self, tmp_path):
        def put(name, *lines, newline="\n"):
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            texts = (StreamingOffset(1, line).to_json() if isinstance(line, int) else line for line in lines)
            (tmp_path / name).write_bytes(newline.join(texts).encode())

        put("sources/0/offsets/0", 0)
        return put

    @pytest.mark.parametrize("newline", ["\n", "\r\n"])
    def test_the_newest_committed_batch_counts(self, put, tmp_path, newline):
        for batch in (9, 10, 11):
            put(f"offsets/{batch}", "v1", "{}", batch, newline=newline)
        for name in ("9", "10", ".10.crc", ".11.tmp"):
            put(f"commits/{name}", "v1", "{}")
        with pytest.raises(CheckpointError, match=r'batch 11 .*uncommitted="read".*uncommitted="skip"'):
            StreamingOffset.from_spark_checkpoint(tmp_path)
        assert StreamingOffset.from_spark_checkpoint(tmp_path, uncommitted="read") == StreamingOffset(1, 10)
        assert StreamingOffset.from_spark_checkpoint(tmp_path, uncommitted="skip") == StreamingOffset(1, 11)
        put("commits/11", "v1", "{}")
        for uncommitted in (None, "read", "skip"):
            assert StreamingOffset.from_spark_checkpoint(tmp_path, uncommitted=uncommitted) == StreamingOffset(1, 11)

    def test_with_no_commit_the_initial_offset_counts(self, put, tmp_path):
        assert StreamingOffset.from_spark_checkpoint(tmp_path.as_uri()) == StreamingOffset(1, 0)
        put("offsets/0", "v1", "{}", 5)
        with pytest.raises(CheckpointError, match="began batch 0"):
            StreamingOffset.from_spark_checkpoint(tmp_path)
        assert StreamingOffset.from_spark_checkpoint(tmp_path, uncommitted="read") == StreamingOffset(1, 0)
        assert StreamingOffset.from_spark_checkpoint(tmp_path, uncommitted="skip") == StreamingOffset(1, 5)
        with pytest.raises(ValueError, match='must be "read" or "skip": True'):
            StreamingOffset.from_spark_checkpoint(tmp_path, uncommitted=True)

    def test_one_of_several_sources_must_be_chosen(self, put, tmp_path):
        put("offsets/0", "v1", "{}", "-", 5)
        put("commits/0", "v1")
        assert [StreamingOffset.from_spark_checkpoint(tmp_path, source).position for source in (0, 1)] == [0, 5]
        with pytest.raises(ValueError, match="which of the query's 2 sources"):
            StreamingOffset.from_spark_checkpoint(tmp_path)

    @pytest.mark.parametrize("lines", [("v1", "{}"), ("v1", "{}", '{"topic":{"0":5}}'), ("v9", "{}", 1)])
    def test_a_damaged_or_foreign_entry_is_an_error(self, put, tmp_path, lines):
        put("offsets/0", *lines)
        put("commits/0", "v1")
        with pytest.raises(CheckpointError, match="offsets/0"):
            StreamingOffset.from_spark_checkpoint(tmp_path)

    def test_another_directory_is_an_error(self, tmp_path):
        with pytest.raises(CheckpointError, match="not a Spark checkpoint"):
            StreamingOffset.from_spark_checkpoint(tmp_path)
