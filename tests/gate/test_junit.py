from xml.etree import ElementTree

from leakgrid.gate.junit import Case, write_junit

HOSTILE = '</testcase><x a="&amp;">]]>ε'


def test_counts_and_hostile_text(tmp_path):
    outcomes = ["pass", "fail", "fail", "inconclusive"]
    write_junit(
        tmp_path / "j.xml", HOSTILE, [Case(HOSTILE, "a\0b\x1b", outcome, HOSTILE) for outcome in outcomes]
    )
    suite = ElementTree.parse(tmp_path / "j.xml").find("testsuite")
    assert suite.attrib == {"name": HOSTILE, "tests": "4", "failures": "2", "errors": "1"}
    assert [case[0].tag for case in suite] == ["system-out", "failure", "failure", "error"]
    assert suite[1].attrib == {"classname": HOSTILE, "name": "a b "}
    assert suite[1][0].get("message") == HOSTILE
