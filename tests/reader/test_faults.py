"""A damaged file gives an error that names it, never fewer rows."""

import io
from dataclasses import replace

import fastavro
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from pyiceberg_planutil import LimitExceededError, PlanUtilError, UnreadableFileError, UnsupportedError, plan_scan
from testbed.manifests import read_manifest_list
from testbed.tables import FORMATS, ContentFile, Layout, schema_of
from tests.support.reading import FINE, ids, ids_without_catalog, in_child, local, numbered, read_tasks

DAMAGE = {
    "missing": lambda path: path.unlink(),
    "empty": lambda path: path.write_bytes(b""),
    "cut in half": lambda path: path.write_bytes(path.read_bytes()[: path.stat().st_size // 2]),
    "overwritten": lambda path: path.write_bytes(b"\xa5" * path.stat().st_size),
    "garbled inside": lambda path: path.write_bytes(
        path.read_bytes()[:8].ljust(path.stat().st_size - 8, b"\xff") + path.read_bytes()[-8:]
    ),
}
any_damage = pytest.mark.parametrize("damage", DAMAGE.values(), ids=DAMAGE)


def assert_unreadable(table, path):
    """Both a whole read and a read in splits must name the file."""
    for read in (lambda plan: plan.to_arrow(), lambda plan: read_tasks(plan.reader, plan.tasks)):
        with pytest.raises(UnreadableFileError) as caught:
            read(plan_scan(table.scan(), **FINE))
        assert caught.value.path == path
        assert path in str(caught.value)


def block_ends(path):
    """Give the lengths to which an Avro file can be cut and still be a valid file."""
    return [block.offset for block in fastavro.block_reader(io.BytesIO(path.read_bytes()))]


@any_damage
def test_a_damaged_data_file(writer, file_format, damage):
    writer.append(numbered(5), file := writer.data_file(numbered(100), Layout(file_format, 20)))
    damage(local(file))
    assert_unreadable(writer.table, file.file_path)


@any_damage
@pytest.mark.parametrize("kind", ["position", "equality"])
def test_a_damaged_delete_file(writer, file_format, kind, damage):
    writer.append(data := writer.data_file(numbered(9)))
    if kind == "position":
        writer.delete(file := writer.position_deletes({data: [1]}, Layout(file_format)))
    else:
        writer.delete(file := writer.equality_deletes({"id": [1]}, Layout(file_format)))
    damage(local(file))
    assert_unreadable(writer.table, file.file_path)


@any_damage
@pytest.mark.parametrize("which", ["list", "data manifest", "delete manifest"])
def test_a_damaged_manifest(writer, which, damage):
    writer.append(numbered(5))
    snapshot = writer.delete(writer.equality_deletes({"id": [1]}))
    deletes, data = (manifest["manifest_path"] for manifest in read_manifest_list(writer.table, snapshot))
    path = {"list": snapshot.manifest_list, "data manifest": data, "delete manifest": deletes}[which]
    damage(local(path))
    assert_unreadable(writer.table, path)


class TestAvroCutBetweenBlocks:
    """What is left is a valid file, so only the recorded size or count can tell."""

    @staticmethod
    def check(table, path):
        content = local(path).read_bytes()
        for end in reversed(block_ends(local(path))):
            local(path).write_bytes(content[:end])
            assert_unreadable(table, path)

    def test_data_file(self, writer):
        writer.append(file := writer.data_file(numbered(30), Layout("avro", 10)))
        self.check(writer.table, file.file_path)

    def test_delete_file(self, writer):
        writer.append(numbered(5))
        writer.delete(file := writer.equality_deletes({"id": [1, 2]}, Layout("avro", 1)))
        self.check(writer.table, file.file_path)

    def test_manifest(self, writer):
        [manifest] = read_manifest_list(writer.table, writer.append(numbered(5)))
        self.check(writer.table, manifest["manifest_path"])

    def test_manifest_list(self, writer):
        self.check(writer.table, writer.append(numbered(5)).manifest_list)


class TestDamageThatDecodersDoNotSurvive:
    """Each runs in a child, where a hang or an abort fails only this test."""

    @staticmethod
    def check(table, file):
        plan = plan_scan(table.scan(), **FINE)
        with pytest.raises(UnreadableFileError, match=local(file).name):
            in_child("spawn", read_tasks, plan.reader, list(plan.tasks))

    def test_an_avro_block_that_holds_more_than_its_count(self, writer):
        writer.append(file := writer.data_file(numbered(30), Layout("avro", 10)))
        content = bytearray(local(file).read_bytes())
        content[block_ends(local(file))[1]] -= 2  # One record fewer, in zigzag encoding.
        local(file).write_bytes(content)
        self.check(writer.table, file)

    def test_a_parquet_footer_whose_statistics_contradict_its_schema(self, writer):
        writer.append(file := writer.data_file(numbered(30), Layout(group_rows=10)))
        optional, required = b"\x25\x02\x18\x04text", b"\x25\x00\x18\x04text"  # In Thrift's compact encoding.
        local(file).write_bytes(local(file).read_bytes().replace(optional, required))
        self.check(writer.table, file)

    def test_a_parquet_chunk_whose_type_contradicts_its_schema(self, writer):
        writer.append(file := writer.data_file(numbered(30), Layout(group_rows=10)))
        int64, int32 = b"\x1c\x15\x04\x19", b"\x1c\x15\x02\x19"  # The start of a chunk's metadata.
        local(file).write_bytes(local(file).read_bytes().replace(int64, int32))
        with pytest.raises(UnreadableFileError, match="its column id is INT64, but a chunk of it is not"):
            in_child("spawn", ids_without_catalog, writer.table.metadata_location)


class TestDeletionVectors:
    @pytest.fixture
    def vector(self, create):
        """A writer, and a deletion vector for its one file that is not committed yet."""
        writer = create(schema_of(id="long", text="string"), version=3)
        writer.append(file := writer.data_file(numbered(2000)))
        return writer, writer.deletion_vectors({file: range(0, 2000, 7)})[0]

    @any_damage
    def test_a_damaged_file(self, vector, damage):
        writer, file = vector
        writer.delete(file)
        damage(local(file))
        assert_unreadable(writer.table, file.file_path)

    @pytest.mark.parametrize("place", [3, 4, 100, -1], ids=["length", "magic", "positions", "checksum"])
    def test_one_wrong_bit(self, vector, place):
        writer, file = vector
        writer.delete(file)
        content = bytearray(local(file).read_bytes())
        content[file.content_offset + place % file.content_size_in_bytes] ^= 1
        local(file).write_bytes(content)
        assert_unreadable(writer.table, file.file_path)

    @pytest.mark.parametrize(
        "wrong",
        [{"content_offset": n} for n in (5, -1, 2**60)] + [{"content_size_in_bytes": n} for n in (3, -1, 2**60)],
        ids=str,
    )
    def test_a_wrong_place_in_the_manifest(self, vector, wrong):
        writer, file = vector
        writer.delete(replace(file, **wrong))
        with pytest.raises(PlanUtilError, match=local(file).name):
            plan_scan(writer.table.scan()).to_arrow()

    def test_positions_past_the_end_of_the_file_never_make_count_and_rows_differ(self, create):
        writer = create(schema_of(id="long", text="string"), version=3)
        writer.append(file := writer.data_file(numbered(3)))
        writer.delete(*(vectors := writer.deletion_vectors({file: [1, 3, 2**32]})))
        try:
            outcome = ids(writer.table.scan())
        except UnreadableFileError as error:
            outcome = error.path
        assert outcome in ([0, 2], vectors[0].file_path)


def test_the_error_keeps_its_cause_and_the_read_can_be_tried_again(writer):
    writer.append(numbered(3))
    writer.delete(file := writer.equality_deletes({"id": [1]}))
    plan, hidden = plan_scan(writer.table.scan()), local(file).rename(local(file).with_suffix(".hidden"))
    with pytest.raises(UnreadableFileError) as caught:
        plan.to_arrow()
    assert isinstance(caught.value.__cause__, FileNotFoundError)
    hidden.rename(local(file))
    assert plan.to_arrow()["id"].to_pylist() == [0, 2]


def test_an_error_crosses_the_arrow_stream(writer):
    writer.append(numbered(3), file := writer.data_file(numbered(3)))
    local(file).unlink()
    plan = plan_scan(writer.table.scan(), **FINE)
    with pytest.raises(UnreadableFileError):
        plan.to_arrow_batch_reader().read_all()
    with pytest.raises((pa.ArrowException, OSError), match=local(file).name):
        pa.table(plan)


def test_an_orc_footer_that_has_lost_a_stripe(writer):
    writer.append(file := writer.data_file(numbered(30), Layout("orc", 10)))
    first_stripe, unknown_field = b"\x1a\x0a\x08\x03\x10", b"\x7a\x0a\x08\x03\x10"  # In Protobuf's encoding.
    content = local(file).read_bytes()
    assert content.count(first_stripe) == 1
    local(file).write_bytes(content.replace(first_stripe, unknown_field))
    assert_unreadable(writer.table, file.file_path)


def test_a_page_that_fails_its_checksum(writer):
    options = {"compression": "none", "write_page_checksum": True, "write_statistics": False}
    writer.append(file := writer.data_file(numbered(9), Layout(options=options)))
    local(file).write_bytes(local(file).read_bytes().replace(b"row 5", b"row 6"))
    assert_unreadable(writer.table, file.file_path)


def test_a_position_delete_with_a_null_path(writer):
    writer.append(file := writer.data_file(numbered(2)))
    delete = writer.position_deletes({file: [0, 1]})
    rows = pq.read_table(local(delete))
    nullable = rows.schema.field("file_path").with_nullable(True)
    pq.write_table(rows.set_column(0, nullable, pa.array([file.file_path, None], nullable.type)), local(delete))
    writer.delete(delete)
    with pytest.raises(UnreadableFileError, match=f"{local(delete).name}.*file_path is null"):
        plan_scan(writer.table.scan()).to_arrow()


def test_a_delete_file_without_its_key_column(writer):
    writer.append({"id": [1], "text": [None]})
    writer.delete(file := writer.equality_deletes({"id": [2]}, equality_ids=[2]))
    assert_unreadable(writer.table, file.file_path)


@pytest.mark.parametrize("equality_ids", [None, [], [99]])
def test_a_delete_file_without_a_known_key(writer, equality_ids):
    writer.append(numbered(3))
    writer.delete(file := writer.equality_deletes({"id": [2]}, equality_ids=equality_ids))
    with pytest.raises(PlanUtilError, match=local(file).name):
        plan_scan(writer.table.scan()).to_arrow()


class TestRefusals:
    KEY = b"made-up-key-material"

    def test_an_encrypted_data_file(self, writer, file_format):
        writer.append(writer.data_file(numbered(3), Layout(file_format), key_metadata=self.KEY))
        with pytest.raises(UnsupportedError, match="ncrypt") as caught:
            plan_scan(writer.table.scan()).to_arrow()
        assert self.KEY.decode() not in str(caught.value)

    def test_an_encrypted_delete_file(self, writer):
        writer.append(numbered(3))
        writer.delete(writer.equality_deletes({"id": [1]}, key_metadata=self.KEY))
        with pytest.raises(UnsupportedError, match="ncrypt"):
            plan_scan(writer.table.scan()).to_arrow()

    def test_an_encrypted_manifest_list(self, writer):
        local(writer.append(numbered(3)).manifest_list).write_bytes(b"AGS1" + bytes(100))
        with pytest.raises(UnsupportedError, match="ncrypt"):
            plan_scan(writer.table.scan())

    def test_an_unknown_file_format(self, writer):
        writer.append(writer.data_file(numbered(3), file_format="VORTEX"))
        with pytest.raises(UnsupportedError, match=r"(?i)vortex"):
            plan_scan(writer.table.scan()).to_arrow()

    @pytest.mark.parametrize("name", FORMATS)
    def test_a_size_that_would_make_billions_of_splits(self, writer, name):
        writer.append(ContentFile(f"file:///absent.{name}", 1, 2**62, name.upper()))
        with pytest.raises(LimitExceededError, match="absent"):
            plan_scan(writer.table.scan())

    def test_a_table_property_that_would_make_billions_of_splits(self, create):
        writer = create(schema_of(id="long"), properties={"read.split.target-size": "1"})
        writer.append(*(ContentFile(f"file:///absent-{n}.parquet", 1, 900_000) for n in range(3000)))
        with pytest.raises(LimitExceededError):
            plan_scan(writer.table.scan())


def test_a_reader_that_has_failed_keeps_failing(writer):
    writer.append(file := writer.data_file(numbered(3)))
    local(file).unlink()
    reader = plan_scan(writer.table.scan()).to_arrow_batch_reader()
    for _ in range(2):
        with pytest.raises(PlanUtilError, match=local(file).name):
            reader.read_all()
