import pytest

from parcelle.core.errors import ParcelleError
from parcelle.model import Model
from parcelle.models.backbone import Backbone
from parcelle.models.catalogue import load_config


@pytest.mark.parametrize(
    ("file", "old", "new", "message"),
    [
        ("bundle.json", b'"format_version": ', b'"format_version": 9', "Upgrade parcelle"),
        ("bundle.json", b'"width": 96', b'"width": 48', "do not belong together"),
        ("arrays.safetensors", b"weights", b"", "damaged"),
    ],
)
def test_a_bundle_that_cannot_be_read_says_why(tmp_path, file, old, new, message):
    Model(Backbone.untrained(load_config("gmae"), {})).save(tmp_path)
    (tmp_path / file).write_bytes((tmp_path / file).read_bytes().replace(old, new))
    with pytest.raises(ParcelleError, match=message):
        Model.load(tmp_path)


def test_one_flipped_byte_in_a_bundles_arrays_is_refused(tmp_path):
    Model(Backbone.untrained(load_config("gmae"), {})).save(tmp_path)
    content = bytearray((tmp_path / "arrays.safetensors").read_bytes())
    content[-100] ^= 1
    (tmp_path / "arrays.safetensors").write_bytes(content)
    with pytest.raises(ParcelleError, match="checksum"):
        Model.load(tmp_path)
