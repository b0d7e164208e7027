import pytest

from rlgrid.runs.meaning import meaning


@pytest.mark.parametrize(
    ("name", "first", "same", "other"),
    [
        ("a.py", "f(a+'1')", '"""Doc."""\r\nf(  # why\r\n\t(a + "1"))', "f(a+1)"),
        ("a.py", '"""-n N [Default: 1]"""', '"""-n N [Default: 1]"""  # so', '"""[Default: 2]"""'),
        ("a.yaml", "a: {b: 1}", "# why\na:\n  b: 1  # so\n", "a: {b: '1'}"),
        ("a.yaml", "a: 1", "a:   1", "# @package _global_\na: 1"),
        ("a.json", '{"a":1}', '{\n "a": 1\n}', '{"a":1.0}'),
        ("a.sh", "run $# a", "# why\n\nrun $# a  # so\n", "run $# b"),
        ("a.sh", "run \\\n a", "run \\\n a\n", "run \\\r\n a"),
        ("a.c", "#define A 1\nf();", "// why\n#define A 1\nf(); /* so */", "#define A 2\nf();"),
        ("a.xml", "<a b='1'/>", "<!-- why -->\n<a b='1'/>", "<a b='2'/>"),
        ("a.ini", "a = 64;64", "; why\na = 64;64\n", "a = 64;128"),
        ("Makefile", "a:\n\tb", "# why\na:\n\tb", "a:\n\tc"),
    ],
)
def test_comments_and_layout_mean_nothing(name, first, same, other):
    digests = [meaning(text.encode(), name) for text in (first, same, other)]
    assert digests[0] == digests[1] != digests[2]


@pytest.mark.parametrize(
    ("name", "text"), [("a.py", "def ("), ("maze.txt", "# #"), ("maze", "# #")]
)
def test_in_data_and_in_what_does_not_parse_every_byte_counts(name, text):
    assert meaning(text.encode(), name) is None
