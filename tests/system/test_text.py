"""Text as people save it."""

import pytest

from reducer.system.text import decode


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be"])
@pytest.mark.parametrize("text", ["\x1b[31merror\x1b[0m: x\n", "modèle 模型.onnx\n", "[1]"])
def test_unicode_is_read_in_each_of_its_forms(text, encoding):
    assert decode(text.replace("\n", "\r\n").encode(encoding)) == text


def test_a_byte_of_another_encoding_costs_only_itself():
    assert decode("error: modèle".encode("latin-1")) == "error: mod\ufffdle"
